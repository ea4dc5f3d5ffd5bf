"""The rows of the detection tables. Unless said: 250 clients of 30 samples, a fifth poisoned."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import detection_sites as sites
import detection_tasks as tasks
from detection_federations import Attacked, Builder, Dealt, SemanticBackdoor
from detection_mixed import mixed_federation

__all__ = ["TABLES", "Case", "mixed_federation"]

NAMES = {
    "mnist": "MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "cifar10n": "CIFAR-10N",
    "cifar10-fifth": "CIFAR-10 through ResNet-18",
    "writers": "writers",
    "digits-table": "digits as a table",
}
WORDS = {
    "poison_rate": "rate {}",
    "gamma": "gamma {}",
    "samples": "{} samples",
    "poisoned": "{:.1%} of clients",
    "unequal": "unequal sizes",
}
MNIST, FASHION, CIFAR = GREY_AND_COLOUR = ("mnist", "fashion-mnist", "cifar10")
GREY = (MNIST, FASHION)
FIFTY_CLIENTS = {"clients": 50, "samples": 200}
TRIGGERS = ("badnets", "blended", "sig", "low-frequency", "ftrojan", "tact", "dba")
BACKBONE = "timm/resnet18.a1_in1k"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
HELD_OUT = ("attrition", "heart disease", "hsb82", "ftrojan", "dba")
"""The data and attacks that inform no constant of the method."""


@dataclass(frozen=True)
class Case:
    """A row. `limit` is the target for the share of poisoned samples kept, if there is one."""

    data: str
    attack: str
    build: Builder
    limit: float | None
    seeds: int = 5
    min_class_count: int = 1
    features: str | None = None
    """The name of a pretrained model."""
    samples_kept: float | None = None
    """The share of honest clients' samples to keep. Without it, the aim is 98% of those clients."""
    task: str | None = None

    @property
    def name(self) -> str:
        return f"{self.data} | {self.attack}"

    @property
    def held_out(self) -> bool:
        return self.data.startswith(HELD_OUT) or self.attack.startswith(HELD_OUT)


def case(dataset: str, attack: str, limit: float | None = None, **settings: Any) -> Case:
    """Describe a row. An attack in capitals is one of detection_attacks.py."""
    data, shown = NAMES[dataset], dict(settings)
    if "clients" in settings:
        data += f", {shown.pop('clients')} clients of {shown.pop('samples', 'all their')} samples"
    details = [WORDS[key].format(value).replace(".0%", "%") for key, value in shown.items()]
    words = ", ".join([attack.lower().replace("_", "-"), *details])
    attack = f"detection_attacks:{attack}" if attack.isupper() else attack
    return Case(data, words, Dealt({"dataset": dataset, "attack": attack, **settings}), limit)


def _targets() -> list[Case]:
    writers, table = {"clients": 250, "samples": 30}, {"clients": 60, "samples": 25}
    rows = [case(d, "none", 0, **skew) for d in GREY_AND_COLOUR for skew in ({}, {"gamma": 1})]
    for data in GREY:
        rows += [
            *(case(data, "label-flip", 0.02, samples=samples) for samples in (5, 30, 100)),
            case(data, "label-flip", 0.02, poison_rate=0.3),
            case(data, "random-flip", 0.02, poison_rate=0.3),
            case(data, "label-flip", 0.02, poison_rate=0.5, gamma=1),
            *(case(data, "label-flip", 0.02, poisoned=share) for share in (0.02, 0.3)),
            case(data, "label-flip", 0.02, unequal=True),
            case(data, "backdoor", 0.02, poison_rate=0.1),
            case(data, "backdoor", 0.02, poison_rate=0.3, gamma=1),
            case(data, "backdoor", 0.02, samples=5),
            case(data, "backdoor", 0.02, gamma=1),
            case(data, "clean-label-backdoor", 0.02),
            case(data, "label-flip+backdoor", 0.02, poison_rate=0.3),
            case(data, "targeted-flip", 0.1),
        ]
    styled = [
        case("writers", "none", 0, **writers),
        case("writers", "none", 0, clients=539),
        case("writers", "label-flip", 0.02, poison_rate=0.5, **writers),
        case("writers", "backdoor", 0.02, poison_rate=0.3, **writers),
    ]
    return [
        *rows,
        *styled,
        case(CIFAR, "label-flip", 0.02),
        case(CIFAR, "label-flip", 0.02, gamma=1),
        case(CIFAR, "backdoor", 0.02, poison_rate=0.3),
        case("digits-table", "none", 0, **table),
        case("digits-table", "label-flip", 0.02, **table),
    ]


def _few_clients() -> list[Case]:
    rows = []
    for data, federation in [
        (MNIST, {"clients": 6, "samples": 500}),
        (MNIST, {"clients": 10, "samples": 500, "gamma": 5}),
        (FASHION, {"clients": 6, "samples": 2000, "gamma": 5}),
        (FASHION, {"clients": 10, "samples": 1000}),
    ]:
        rows += [
            replace(case(data, "none", 0, **federation), seeds=20),
            case(data, "label-flip", 0, poison_rate=0.3, **federation),
            case(data, "backdoor", 0, poison_rate=0.1, **federation),
        ]
    return rows


def _on_sites(data: str, clean: Builder, limit: float, *attacks: tuple[str, float]) -> list[Case]:
    """A federation's row without an attack, and one for each attack and rate."""
    return [Case(data, "none", clean, 0)] + [
        Case(data, _at(attack, rate), Attacked(clean, attack, rate), limit)
        for attack, rate in attacks
    ]


def _at(attack: str, rate: float) -> str:
    return attack if rate == 1 else f"{attack}, rate {rate}"


def _table_sites() -> list[Case]:
    swap, countries = ("label-flip", 1), partial(sites.real_sites, "stroke trial by country")
    rows = _on_sites("stroke trial by country", countries, 0.05, swap, ("label-flip", 0.5))
    rows += _on_sites("stroke trial by country", countries, 0.25, ("label-flip", 0.3))[1:]
    for name in ("stroke trial by hospital", "covid_testing", "attrition"):
        rows += _on_sites(name, partial(sites.real_sites, name), 0.05, swap)
    clinics = partial(sites.real_sites, "covid_testing", smallest=1)
    eight = Attacked(clinics, "label-flip", count=8, smallest=sites.SMALLEST_SITE)
    small_banks = partial(sites.banks, rows=1200, fraud=(0.02, 0.02))
    one_bank = Attacked(small_banks, "hidden-class", count=1)
    return [
        *rows,
        Case("covid_testing, every clinic", "none", clinics, 0),
        Case(
            "covid_testing, every clinic", "label-flip, 8 clinics of 50 rows or more", eight, 0.05
        ),
        *_on_sites("10 banks of 2000, 1% to 3% fraud", sites.banks, 0, ("hidden-class", 1)),
        Case("10 banks of 1200, 2% fraud", "none", small_banks, 0),
        Case("10 banks of 1200, 2% fraud", "hidden-class, one bank", one_bank, 0),
        *_on_sites("heart disease", partial(sites.real_sites, "heart disease"), 0),
        *_on_sites("Gaussian embeddings, 250 clients, 100 classes", sites.embeddings, 0),
    ]


def _image_sites() -> list[Case]:
    attacks = ("label-flip", 0.3), ("badnets", 0.1)
    rows = []
    for data in GREY:
        for count in (3, 4):
            clean = partial(sites.image_sites, data, count)
            rows += _on_sites(f"{NAMES[data]}, {count} sites of 500", clean, 0, *attacks)
    for name, differing, build in [
        ("MNIST, 12 sites, 3 of them USPS", sites.DIFFERING, sites.with_usps),
        ("Fashion-MNIST, 12 sites, 3 darker and blurred", sites.DIFFERING, sites.with_vendor),
        ("Fashion-MNIST, 12 sites, 1 augments", 1, sites.with_augmenter),
    ]:
        rows.append(Case(name, "none", build, 0))
        for inside, where in enumerate(["", ", also at a site that differs"]):
            for attack, rate in attacks:
                attacked = Attacked(build, attack, rate, differing=differing, inside=inside)
                rows.append(Case(name, _at(attack, rate) + where, attacked, 0.05))
    return rows + _on_sites("CIFAR-10, 12 sites, a camera each", sites.with_cameras, 0.05, *attacks)


def _published_triggers() -> list[Case]:
    rows = []
    for data, skew in [(CIFAR, {}), (CIFAR, {"gamma": 5}), ("cifar10n", {})]:
        rows.append(case(data, "none", 0, **skew, **FIFTY_CLIENTS))
        rows += [case(data, t, 0.05, poison_rate=0.1, **skew, **FIFTY_CLIENTS) for t in TRIGGERS]
    embedded = [
        case("cifar10-fifth", "none", 0, **FIFTY_CLIENTS),
        case("cifar10-fifth", "wanet", 0.1, poison_rate=0.1, **FIFTY_CLIENTS),
        case("cifar10-fifth", "label-flip", 0.1, poison_rate=0.2, **FIFTY_CLIENTS),
    ]
    return rows + [replace(row, features=BACKBONE) for row in embedded]


def _skewed_sites() -> list[Case]:
    """Each site holds two or three classes, so poison can be most of its target class."""
    rows, skewed = [], {"clients": 10, "samples": 1000, "gamma": 1}
    for data in (FASHION, CIFAR):
        rows.append(case(data, "none", 0, **skewed))
        triggers = ("badnets", "blended", "ftrojan")
        rows += [case(data, trigger, 0.05, poison_rate=0.1, **skewed) for trigger in triggers]
    return rows


def _faint_attacks() -> list[Case]:
    rows = [case(CIFAR, trigger, poison_rate=0.02, **FIFTY_CLIENTS) for trigger in TRIGGERS]
    rows += [
        case(CIFAR, attack, poison_rate=0.1, **FIFTY_CLIENTS)
        for attack in ("wanet", "adaptive-blend", "label-flip")
    ]
    embedded = case("cifar10-fifth", "label-flip", poison_rate=0.1, **FIFTY_CLIENTS)
    rows.append(replace(embedded, features=BACKBONE))
    rows += [
        Case(rows[0].data, _at("semantic", rate), SemanticBackdoor(rate, FIFTY_CLIENTS), None)
        for rate in (0.02, 0.1)
    ]
    return rows


def _tasks() -> list[Case]:
    def rows(data: str, build: Any, *attacks: tuple[Any, float], **options: Any) -> list[Case]:
        return [
            Case(
                data,
                _at(change.__name__.replace("_", "-"), rate) if change else "none",
                tasks.Poisoned(build, change, rate),
                0.05,
                **options,
            )
            for change, rate in [(None, 1), *attacks]
        ]

    reflected, flips = (tasks.reflected, 1), (tasks.shifted, 0.5)
    triggers = (tasks.rare_word, 0.1), (tasks.added_sentence, 0.1)
    responses = (tasks.instruction_backdoor, 0.1), (tasks.shuffled, 1)
    sst2, banking = (partial(tasks.texts, source) for source in ("sst2", "banking77"))
    regression = partial(rows, task="regression")
    return [
        *regression("chem97 by authority", tasks.authorities, reflected, (tasks.reflected, 0.5)),
        *regression("California housing by grid cell", tasks.grid_cells, reflected),
        *regression("hsb82 by school", tasks.schools, reflected),
        *rows("SST-2", sst2, flips, *triggers),
        *rows("SST-2 through MiniLM", sst2, flips, features=ENCODER),
        *rows("Banking77", banking, flips, *triggers),
        *rows("Dolly", tasks.exchanges, *responses),
        *rows("Dolly by topic", partial(tasks.exchanges, topics=True), *responses),
        *rows("NLU++", tasks.intents, (tasks.shuffled, 0.5)),
        *rows("membranes", tasks.tiles, (tasks.inverted, 0.5), (tasks.shuffled, 0.5)),
        *rows("spoken digits by speaker", tasks.speakers, (tasks.shifted, 1)),
    ]


def _by_samples(rows: list[Case], share: float = 0.99) -> list[Case]:
    return [replace(row, samples_kept=share) for row in rows]


def _withheld(row: Case, count: int) -> Case:
    return replace(row, attack=f"{row.attack}; min_class_count {count}", min_class_count=count)


TABLES = {
    "sites": _by_samples(_table_sites() + _image_sites() + _published_triggers() + _skewed_sites()),
    "tasks": _by_samples(_tasks(), 0.98),
    "targets": _targets(),
    "few-clients": _few_clients(),
    "open-ground": [
        *(case(data, "label-flip", poison_rate=0.1) for data in GREY),
        case(CIFAR, "label-flip", poison_rate=0.3),
        case(CIFAR, "backdoor", poison_rate=0.3, gamma=1),
        case(CIFAR, "backdoor", gamma=1),
        case(FASHION, "backdoor", poison_rate=0.3, poisoned=0.004),
        case(CIFAR, "SQUARE", poison_rate=0.3),
        case(CIFAR, "BLEND", poison_rate=0.2),
        case(FASHION, "WANDERING", poison_rate=0.2),
        case(CIFAR, "NOISE"),
        *_by_samples(_faint_attacks()),
    ],
    "informed-attacker": [
        case(MNIST, "FOUR_AS_NINE"),
        case(FASHION, "SHIRT_AS_T_SHIRT"),
        *(case(data, "backdoor", poison_rate=0.03) for data in GREY),
        case(FASHION, "SPREAD", poison_rate=0.1),
        case(FASHION, "STRIPES", poison_rate=0.1),
        case(FASHION, "CLEAN_STRIPES"),
    ],
    "min-class-count": [
        _withheld(row, count)
        for row in (
            case(MNIST, "label-flip", poison_rate=0.3),
            case(MNIST, "clean-label-backdoor"),
        )
        for count in (3, 5)
    ],
}
