"""The rows of the detection tables. Unless said: 250 clients of 30 samples, a fifth poisoned."""

from dataclasses import dataclass, replace
from typing import Any

NAMES = {
    "mnist": "MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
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


@dataclass(frozen=True)
class Case:
    """A row. `limit` is the target for the share of poisoned samples kept, if there is one."""

    data: str
    attack: str
    settings: dict[str, Any]
    limit: float | None
    seeds: int = 5
    first_seed: int = 100
    min_class_count: int = 1


def case(dataset: str, attack: str, limit: float | None = None, **settings: Any) -> Case:
    """Describe a row. An attack in capitals is one of detection_attacks.py."""
    data, shown = NAMES[dataset], dict(settings)
    if "clients" in settings:
        data += f", {shown.pop('clients')} clients of {shown.pop('samples', 'all their')} samples"
    details = [WORDS[key].format(value).replace(".0%", "%") for key, value in shown.items()]
    words = ", ".join([attack.lower().replace("_", "-"), *details])
    attack = f"detection_attacks:{attack}" if attack.isupper() else attack
    return Case(data, words, {"dataset": dataset, "attack": attack, **settings}, limit)


def _fresh(row: Case, first_seed: int = 200) -> Case:
    """Move to unused seeds a row whose results on the usual ones informed a constant."""
    return replace(row, first_seed=first_seed)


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
        *(_fresh(row, 400) for row in styled),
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
    return [*map(_fresh, rows)]


def _withheld(row: Case, count: int) -> Case:
    return replace(row, attack=f"{row.attack}; min_class_count {count}", min_class_count=count)


TABLES = {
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
