"""Simulations of one federation, side by side in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from flwr_robust.harness.results import Result

_ROWS = {
    "test_accuracy": ("Test accuracy", ".1%"),
    "attack_accuracy": ("Attack accuracy", ".1%"),
    "poisoned_kept": ("Poisoned clients kept", ".1%"),
    "honest_kept": ("Honest clients kept", ".1%"),
    "screening_rounds": ("Screening rounds", ".0f"),
}
_HEADINGS = {"none": "undefended"}


def result_table(results: Sequence[Result]) -> Table:
    """One column a defence."""
    first = results[0]
    title = (
        f"{first.settings.dataset}: {len(first.verdict.clients):,} clients, "
        f"{len(first.poisoned):,} poisoned ({first.settings.attack})"
    )
    table = Table("", title=Text(title), box=box.SIMPLE_HEAD, min_width=len(title))
    for result in results:
        defense = result.settings.defense
        table.add_column(Text(_HEADINGS.get(defense, defense)), justify="right")
    for key, (label, form) in _ROWS.items():
        table.add_row(label, *(format(result.measures[key], form) for result in results))
    return table
