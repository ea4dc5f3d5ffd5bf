"""Showing a site's staff its suspect records, in files on its own machine.

No reply depends on anything here, so a failure is only logged.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from logging import WARNING
from typing import cast

from flwr.common import log

from flwr_robust.client import introduction
from flwr_robust.client.node import Node
from flwr_robust.client.quarantine import with_broken, write_suspects
from flwr_robust.data.embedding import load_features
from flwr_robust.data.node_data import NodeData
from flwr_robust.data.options import ClientOptions
from flwr_robust.data.records import Records, reads_alike
from flwr_robust.data.sources import is_stream
from flwr_robust.errors import DataError, explain
from flwr_robust.files import home_folder, node_page
from flwr_robust.methods import find_answers
from flwr_robust.methods.base import CleaningAnswers
from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.protocol.notice import Inspection
from flwr_robust.verdict import printable

SET_ASIDE = "This node has set these records aside, and does not train on them."
SHUFFLED = "they come in another order each time; have `data` return them in one order"


def show_cleaned(node: Node, data: NodeData, suspects: Sequence[Suspect]) -> None:
    if _has_audience(node):
        with _only_logged():
            _show(node, data, suspects, SET_ASIDE)


def show_removed(node: Node, options: ClientOptions, inspection: Inspection, outcome: str) -> None:
    """Look for the suspects as cleaning would, but set none aside."""
    if not _has_audience(node):
        return
    with _only_logged():
        features = load_features(options.features)
        data = node.data(node.load(), options, features, options.min_class_count)
        with introduction.view(data, node, afresh=False):
            if is_stream(data.data, data.columns) and not reads_alike(data.data, data.columns):
                raise DataError(SHUFFLED)
            _show(node, data, _find(data, inspection), outcome)


def _has_audience(node: Node) -> bool:
    """A simulation's nodes have no staff, and would fill one folder with thousands of pages."""
    return node.noise_seed is None or node.onlooker is not None


def _find(data: NodeData, inspection: Inspection) -> list[Suspect]:
    records, task = Records.of(data.data, data.columns), data.found_task
    suspects: list[Suspect] = []
    if inspection.kind:
        kind, answers = find_answers(inspection.kind)
        sound = replace(data, skipped=frozenset(records.positions[records.unusable(task)].tolist()))
        request = kind.model_validate(inspection.request)
        suspects = cast(CleaningAnswers, answers).suspects(request, sound)
    by_row = {suspect.row: suspect for suspect in with_broken(records, suspects, task)}
    return sorted(by_row.values(), key=lambda suspect: -suspect.score)


def _show(node: Node, data: NodeData, suspects: Sequence[Suspect], outcome: str) -> None:
    if node.onlooker:
        node.onlooker(suspects)
        return
    from flwr_robust.report.exhibits import Exhibit  # late, as few nodes need it
    from flwr_robust.report.render import write_records

    path = home_folder() / node_page(node.name)
    write_suspects(path.with_suffix(".csv"), suspects)
    exhibit = Exhibit.of(data.data, data.columns, suspects)
    write_records(path, node.name or "this node", outcome, exhibit)
    log(WARNING, "To see this node's suspect records, open %s", printable(str(path)))


@contextmanager
def _only_logged() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        log(WARNING, "This node's suspect records cannot be shown: %s", printable(explain(error)))
