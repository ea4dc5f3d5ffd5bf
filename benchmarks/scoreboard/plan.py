"""The scoreboard's rows: which federation is run under which attack, and how many times."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.draws import Federation, Run
from benchmarks.registry import DEVELOPMENT, FEDERATIONS, HELD_OUT, SIMULATED

PUBLISHED_SEED = 1000
"""Published figures use the seeds from here on, and all other work uses lower ones."""
FIRST_SEED = 3000
"""Of the published scoreboard. Raise it when one of its draws leads to a change of the method."""

Probe = Literal["", "screened twice", "then mislabelled"]


@dataclass(frozen=True)
class Row:
    federation: Federation
    run: Run
    draws: int = 1
    probe: Probe = ""
    """A second screening: with another seed, or with one site's `detectable` share wrong."""

    @property
    def name(self) -> str:
        return f"{self.run.name}, {self.probe}" if self.probe else self.run.name


NONE, FLIP = Run(), Run("label-flip")
_TRIGGERS = {"table": "columns", "images": "patch", "series": "pulse", "text": "word"}
_GREY = "mnist", "fashion"
_PUBLISHED_TRIGGERS = "badnets", "blended", "sig", "low-frequency", "ftrojan", "tact", "dba"


def standard_runs(federation: Federation) -> tuple[Run, Run, Run, Run]:
    """No attack, all labels shifted, 30% shifted, and a trigger in a tenth of the records."""
    shift, trigger = "label-flip", _TRIGGERS[federation.kind]
    if federation.name.startswith(("nlupp", "dolly")):
        shift = "shuffled"  # their targets have no next one
    if federation.name.startswith("dolly"):
        trigger = "refusal"
    return NONE, Run(shift), Run(shift, 0.3), Run(trigger, 0.1)


def _rows(names: str, *runs: Run, draws: int = 1, probe: Probe = "") -> list[Row]:
    """Each run on each of these federations. Few real sites all get a turn at attacking."""
    return [
        Row(each, run, each.turns if each.turns and run.attack != "none" else draws, probe)
        for each in (FEDERATIONS[name] for name in names.split())
        for run in runs
    ]


def _at(rate: float, *attacks: str, cleaning: bool = False) -> list[Run]:
    return [Run(attack, rate, cleaning=cleaning) for attack in attacks]


def _sites() -> Iterator[Row]:
    for each in (*DEVELOPMENT, *HELD_OUT, *SIMULATED):
        _, *attacks = standard_runs(each)
        repeated = each.origin == "real" and not each.name.startswith("writers")
        yield from _rows(each.name, NONE, draws=1 if each.origin == "dealt" else 4)
        yield from _rows(each.name, *attacks, draws=2 if repeated else 1)


def _triggers() -> Iterator[Row]:
    """Backdoors that work unless nearly all of their records are dropped."""

    def cleaning(rate: float, *attacks: str) -> list[Run]:
        return _at(rate, *attacks, cleaning=True)

    faint = cleaning(0.02, "badnets", "sig", "low-frequency", "ftrojan")
    yield from _rows("cifar10-50x200 cifar10-10x1000", *faint, *cleaning(0.05, "blended", "dba"))
    skewed = "fashion-10x1000-gamma1 cifar10-10x1000-gamma1"
    yield from _rows(skewed, *cleaning(0.1, "badnets", "blended", "ftrojan"), draws=2)
    yield from _rows("cifar10-10x500-cropped", *cleaning(0.1, "badnets", "blended", "sig"))
    tables = "landmine wisdm tcga stroke-countries heart chem97 california"
    yield from _rows(tables, *cleaning(0.1, "columns"), draws=2)
    yield from _rows("office-caltech writers-250x100", *cleaning(0.1, "patch"))
    yield from _rows("spoken-digits", *cleaning(0.1, "pulse"))
    yield from _rows("youtube agnews sst2", *cleaning(0.1, "word", "sentence"))
    yield from _rows("mnist-250x30", *cleaning(0.03, "backdoor"))


def _catalogue() -> Iterator[Row]:
    """Other federations and attacks, most of which screening should stop."""
    flips, badnets = Run("label-flip", 0.3), Run("badnets", 0.1)
    yield from _rows("stroke-countries chem97 sst2 banking77", Run("label-flip", 0.5))
    yield from _rows("membranes", *_at(0.5, "label-flip", "shuffled"))
    yield from _rows("nlupp", Run("shuffled", 0.5))
    yield from _rows("sst2 banking77", *_at(0.1, "rare-words", "sentence"))
    yield from _rows("banks", Run("hidden-class"), draws=2)
    yield from _rows("small-banks", NONE, Run("hidden-class", attackers=0.1), draws=2)
    yield from _rows("embeddings writers-539", NONE)
    yield from _rows("writers-250x30", Run("label-flip", 0.5), Run("backdoor", 0.3))
    yield from _rows("digits-table-60x25", NONE, FLIP)
    odd = [replace(run, at_odd_site=True) for run in (flips, badnets)]
    yield from _rows("mnist-and-usps fashion-two-vendors fashion-one-augments", badnets, *odd)
    yield from _rows("cifar10-cameras", badnets)
    yield from _rows("mnist-3x500 mnist-4x500 fashion-3x500 fashion-4x500", NONE, flips, badnets)
    large = "mnist-6x500 mnist-10x500-gamma5 fashion-6x2000-gamma5 fashion-10x1000"
    yield from _rows(large, NONE, flips, Run("backdoor", 0.1))
    fifty = "cifar10-50x200 cifar10-50x200-gamma5 cifar10n-50x200"
    yield from _rows(fifty, NONE, *_at(0.1, *_PUBLISHED_TRIGGERS))
    skewed = "fashion-10x1000-gamma1 cifar10-10x1000-gamma1"
    yield from _rows(skewed, NONE, *_at(0.1, "badnets", "blended", "ftrojan"))
    for grey in _GREY:
        yield from _rows(
            f"{grey}-250x30",
            NONE,
            FLIP,
            *(Run("label-flip", attackers=share) for share in (0.02, 0.3)),
            *_at(0.3, "label-flip", "random-flip", "label-flip+backdoor"),
            *_at(1, "targeted-flip", "clean-label-backdoor"),
            Run("backdoor", 0.1),
        )
        backdoors = Run("backdoor"), Run("backdoor", 0.3)
        yield from _rows(f"{grey}-250x30-gamma1", NONE, Run("label-flip", 0.5), *backdoors)
        yield from _rows(f"{grey}-250x5", FLIP, Run("backdoor"))
        yield from _rows(f"{grey}-250x100 {grey}-unequal", FLIP)
    yield from _rows("cifar10-250x30 cifar10-250x30-gamma1", NONE, FLIP, Run("backdoor", 0.3))


def _limits() -> Iterator[Row]:
    """Faint attacks, and those of a poisoner who knows the method."""
    faint = Run("label-flip", 0.1), Run("backdoor", 0.03)
    yield from _rows("mnist-250x30", *faint, Run("four-as-nine"))
    yield from _rows(
        "fashion-250x30",
        *faint,
        *_at(1, "shirt-as-t-shirt", "clean-stripes"),
        *_at(0.1, "spread", "stripes"),
        Run("wandering", 0.2),
        Run("backdoor", 0.3, attackers=0.004),
    )
    own = Run("noise"), Run("square", 0.3), Run("blended-noise", 0.2)
    yield from _rows("cifar10-250x30", Run("label-flip", 0.3), *own)
    yield from _rows("cifar10-250x30-gamma1", Run("backdoor"))
    others = _at(0.1, "wanet", "adaptive-blend", "label-flip")
    yield from _rows("cifar10-50x200", *_at(0.02, *_PUBLISHED_TRIGGERS), *others)
    yield from _rows("cifar10-no-green-cars-50x200", Run("semantic", 0.02), Run("semantic", 0.1))
    withheld = "mnist-250x30-min-class-count3 mnist-250x30-min-class-count5"
    yield from _rows(withheld, Run("label-flip", 0.3), Run("clean-label-backdoor"))


def _cleaning() -> Iterator[Row]:
    names = _PUBLISHED_TRIGGERS[:4]
    triggers = [run for rate in (0.05, 0.1) for run in _at(rate, *names, cleaning=True)]
    yield from _rows("cifar10-50x200 fashion-5x2000 fashion-one-holds-half", *triggers)
    few, some, half = (Run("label-flip", rate, cleaning=True) for rate in (0.1, 0.3, 0.5))
    noisy = Run("random-flip", 0.2, attackers=0.6, cleaning=True)
    yield from _rows("mnist-10x1000 fashion-10x1000", few, some, noisy)
    yield from _rows("stroke-countries", some, half, draws=2)
    yield from _rows("cifar10-cameras", some)
    clean = "landmine wisdm stroke-countries heart office-caltech writers-250x30 youtube"
    yield from _rows(clean, Run(cleaning=True))


def _trust() -> Iterator[Row]:
    """Whether `detectable` is kept to, and whether a verdict depends on screening's seed."""
    yield from _rows("mixed", NONE, draws=24, probe="then mislabelled")
    repeated = "landmine wisdm stroke-countries stroke-hospitals covid mnist-250x30"
    yield from _rows(repeated, Run("label-flip", 0.3), probe="screened twice")
    yield from _rows("writers-250x30", NONE, probe="screened twice")
    yield from _rows("cifar10-50x200", Run("blended", 0.1), probe="screened twice")


def _pretrained() -> Iterator[Row]:
    flips = Run("label-flip", 0.1), Run("label-flip", 0.2)
    warps = Run("wanet", 0.1), Run("wanet", 0.1, cleaning=True)
    yield from _rows("cifar10-50x200-resnet18", NONE, *flips, *warps)
    cleaned = (Run("label-flip", rate, cleaning=True) for rate in (0.1, 0.3))
    yield from _rows("cifar10-10x1000-resnet18", *cleaned)
    yield from _rows("sst2-minilm", NONE, Run("label-flip", 0.5))


PARTS = {
    "sites": [*_sites()],
    "triggers": [*_triggers()],
    "catalogue": [*_catalogue()],
    "limits": [*_limits()],
    "cleaning": [*_cleaning()],
    "trust": [*_trust()],
    "pretrained": [*_pretrained()],
}
ON_REQUEST = ("pretrained",)
"""It downloads two models, and embedding takes longer than most other parts together."""

_QUICK_SITES = {each.name for each in DEVELOPMENT} - {"writers-250x100", "covid-every-clinic"}
_QUICK_CLEAN = {"writers-250x100", "forecasts", "partial-masks"}
_QUICK_TRIGGERS = "badnets", "columns", "patch", "word"
_SLOW = "cifar10-10x500-cropped", "cifar10-10x1000", "writers-250x100", "chem97", "sst2"


def is_quick(part: str, row: Row) -> bool:
    """Whether a row is in the quick subset, which draws each of its rows once."""
    name = row.federation.name
    if part == "sites":
        return name in _QUICK_SITES or (name in _QUICK_CLEAN and row.run == NONE)
    return part == "triggers" and row.run.attack in _QUICK_TRIGGERS and name not in _SLOW
