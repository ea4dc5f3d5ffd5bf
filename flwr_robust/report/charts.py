"""Where the charts' marks and ticks go. The templates draw them as SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, product
from math import asinh, ceil, floor, log10
from typing import NamedTuple

from flwr_robust.report.answers import Answers, Group
from flwr_robust.verdict import ClientVerdict

Scale = Callable[[float], float]
Span = tuple[int, int]

_MANY = 1000  # past this, a series is one path and its points have no tooltips


class Mark(NamedTuple):
    x: float
    y: float
    client: ClientVerdict | None = None


@dataclass(frozen=True)
class Series:
    name: str
    tone: str
    marks: Sequence[Mark]

    @property
    def crowded(self) -> bool:
        return len(self.marks) > _MANY


@dataclass(frozen=True)
class Axis:
    """`place` maps a value to its pixel, and each tick is a pixel and its label."""

    title: str
    place: Scale
    ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class Frame:
    """A chart's size, and the spans of its plotting area in pixels from the top left."""

    width: int
    height: int

    @property
    def across(self) -> Span:
        return 62, self.width - 22

    @property
    def up(self) -> Span:
        return self.height - 48, 14


@dataclass(frozen=True)
class Chart:
    frame: Frame
    x: Axis
    y: Axis
    series: list[Series]


_TALL, _FLAT = Frame(460, 300), Frame(460, 250)


def score_chart(answers: Answers) -> Chart:
    """Scores by rank."""
    clients, threshold = answers.scored, answers.verdict.threshold
    x = _counting("clients, from the highest score to the lowest", 1, len(clients), _TALL.across)
    y = _scoring("score", [client.score for client in clients], threshold, _TALL.up)
    places = {c.id: (x.place(rank), y.place(c.score)) for rank, c in enumerate(clients, 1)}
    return Chart(_TALL, x, y, _series(answers, places))


def map_chart(answers: Answers) -> Chart | None:
    """Each client's label score against its pattern score, if the method gave them places."""
    positions = {client.id: client.position for client in answers.scored if client.position}
    if not positions:
        return None
    xs, ys = zip(*positions.values(), strict=True)
    across, up = ("label score", "pattern score") if answers.axes else ("", "")
    x = _scoring(across, xs, answers.verdict.threshold, _TALL.across)
    y = _scoring(up, ys, answers.verdict.threshold, _TALL.up)
    places = {
        node: (x.place(first), y.place(second)) for node, (first, second) in positions.items()
    }
    return Chart(_TALL, x, y, _series(answers, places))


def curve_chart(curves: dict[str, list[tuple[int, float]]]) -> Chart:
    """An accuracy by round, with one line a defence."""
    last = max(server_round for curve in curves.values() for server_round, _ in curve)
    x, up = _counting("round", 0, last, _FLAT.across), _linear(0, 1, _FLAT.up)
    y = Axis("", up, [(up(tick / 4), f"{tick / 4:.0%}") for tick in range(5)])
    tones = iter(("ours", "g1", "g2", "g3", "g4"))
    series = [
        Series(
            name,
            name if name in ("oracle", "none") else next(tones, "rest"),
            [Mark(x.place(server_round), up(value)) for server_round, value in curve],
        )
        for name, curve in curves.items()
    ]
    return Chart(_FLAT, x, y, series)


def _series(answers: Answers, places: dict[str, tuple[float, float]]) -> list[Series]:
    """The ordinary clients come first, so that the others are drawn over them."""
    ordinary = Group("Trusted", "trusted", answers.ordinary)
    return [
        Series(group.title, group.tone, marks)
        for group in (ordinary, *answers.groups)
        if (marks := [Mark(*places[c.id], c) for c in group.clients if c.id in places])
    ]


def _counting(title: str, low: int, high: int, span: Span) -> Axis:
    """A linear axis with a few round, whole ticks."""
    steps = (step * 10**power for power in count() for step in (1, 2, 5))
    step = next(step for step in steps if high <= 6 * step)
    place, ticks = _linear(low, high, span), {low, *range(step, high + 1, step)}
    return Axis(title, place, [(place(tick), f"{tick:,}") for tick in sorted(ticks)])


def _scoring(title: str, scores: Sequence[float], threshold: float, span: Span) -> Axis:
    """An axis that is linear up to the threshold, and logarithmic past it."""
    unit = threshold if threshold > 0 else 1.0
    low, high = min(0, min(scores)), max(1.6 * unit, max(scores))
    linear = _linear(asinh(low / unit), 1.05 * asinh(high / unit), span)

    def place(score: float) -> float:
        return linear(asinh(score / unit))

    ticks = [(place(0), "0")]
    for power, step in product(range(floor(log10(unit)) - 1, ceil(log10(high))), (1, 2, 5)):
        tick = step * 10.0**power
        if unit / 2 <= tick <= high and abs(place(tick) - ticks[-1][0]) > 24:
            ticks.append((place(tick), f"{tick:g}"))
    return Axis(title, place, ticks)


def _linear(low: float, high: float, span: Span) -> Scale:
    def place(value: float) -> float:
        share = (value - low) / (high - low) if high > low else 0.5
        return round(span[0] + share * (span[1] - span[0]), 1)

    return place
