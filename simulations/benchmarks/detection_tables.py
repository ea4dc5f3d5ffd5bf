"""The detection tables: which runs each needs, and its lines of Markdown given those runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from detection_cases import TABLES, Case
from detection_mixed import KINDS, mixed_kind
from detection_runs import FIRST_SEED, Run, Runs

Job = Callable[[], Run]

_REPEATED = (
    "stroke trial by country | label-flip, rate 0.3",
    "stroke trial by hospital | label-flip",
    "covid_testing, every clinic | label-flip, 8 clinics of 50 rows or more",
    "MNIST | label-flip, rate 0.3",
    "writers, 250 clients of 30 samples | none",
    "Fashion-MNIST, 12 sites, 3 darker and blurred | badnets, rate 0.1",
    "CIFAR-10, 50 clients of 200 samples | blended, rate 0.1",
)


@dataclass(frozen=True)
class Selection:
    """Which rows and draws to run."""

    match: str = ""
    first_seed: int = FIRST_SEED
    draws: int | None = None

    def seeds(self, usual: int) -> range:
        return range(self.first_seed, self.first_seed + (self.draws or usual))

    def includes(self, case: Case) -> bool:
        """Held-out rows run only on the published seeds."""
        return self.match in case.name and not (case.held_out and self.first_seed != FIRST_SEED)


@dataclass(frozen=True)
class Table:
    """Each row has a name and jobs. `lines` takes the rows with their runs in place of the jobs."""

    rows: dict[str, list[Job]]
    lines: Callable[[dict[str, list[Run]]], Iterator[str]]

    def markdown(self) -> str:
        done = {name: [job() for job in jobs] for name, jobs in self.rows.items()}
        return "\n".join(self.lines(done))


def honest_kept(run: Run, *, by_samples: bool) -> float:
    honest = [client for client in run if not client.poisoned_share]
    weights = [client.size if by_samples else 1 for client in honest]
    return float(np.average([client.kept for client in honest], weights=weights))


def poison_kept(run: Run) -> float:
    poison = [client.size * client.poisoned_share for client in run]
    return float(np.average([c.kept for c in run], weights=poison)) if any(poison) else 0.0


def _of_cases(cases: Sequence[Case], runs: Runs, chosen: Selection) -> Table:
    cases = [case for case in cases if chosen.includes(case)]

    def lines(done: dict[str, list[Run]]) -> Iterator[str]:
        figures = "honest clients kept", "their samples kept", "runs losing none", "poison kept"
        yield _header(["data", "attack"], figures)
        yield from (_case_line(case, done[case.name]) for case in cases)

    rows = {c.name: [partial(runs.of_case, c, s) for s in chosen.seeds(c.seeds)] for c in cases}
    return Table(rows, lines)


def _case_line(case: Case, runs: list[Run]) -> str:
    clients = np.mean([honest_kept(run, by_samples=False) for run in runs])
    samples = np.mean([honest_kept(run, by_samples=True) for run in runs])
    poison = np.mean([poison_kept(run) for run in runs])
    whole = sum(honest_kept(run, by_samples=False) == 1 for run in runs)
    attacked = any(client.poisoned_share for run in runs for client in run)
    target = ""
    if case.limit is not None:
        enough = samples + 1e-9 >= case.samples_kept if case.samples_kept else clients >= 0.98
        met = enough and poison <= case.limit and (case.seeds < 20 or whole >= 0.95 * len(runs))
        target = (f"{case.limit:.0%}, " if attacked else "") + _met(met)
    name = case.name + (" (held out)" if case.held_out else "")
    kept = f"{clients:.1%}", f"{samples:.1%}", f"{whole} of {len(runs)}"
    return _line(name, *kept, f"{poison:.1%}" if attacked else "", target)


def _by_kind(run: Callable[[int], Run], seeds: range, match: str) -> dict[str, list[Job]]:
    rows = {kind: [partial(run, s) for s in seeds if mixed_kind(s) == kind] for kind in KINDS}
    return {kind: jobs for kind, jobs in rows.items() if jobs and match in kind}


def _clean(runs: Runs, chosen: Selection) -> Table:
    """Do clean federations of mixed kinds keep everyone?"""

    def lines(done: dict[str, list[Run]]) -> Iterator[str]:
        yield _header(["data"], ["federations", "that lose anyone"])
        lost = {kind: [not all(c.kept for c in run) for run in done[kind]] for kind in done}
        yield from _counted(lost, "at most 5%", lambda share: share <= 0.05)

    return Table(_by_kind(runs.clean, chosen.seeds(200), chosen.match), lines)


def _seeds(runs: Runs, chosen: Selection) -> Table:
    """Do the same data get the same verdict, whatever screening's seed?"""

    def changed(repeats: list[Run]) -> list[bool]:
        return [len({c.kept for c in client}) > 1 for client in zip(*repeats, strict=True)]

    def lines(done: dict[str, list[Run]]) -> Iterator[str]:
        yield _header(["data and attack"], ["clients", "whose fate changes"])
        fates = {name.replace(" | ", ": "): changed(repeats) for name, repeats in done.items()}
        yield from _counted(fates, "at most 0.5%", lambda share: share <= 0.005)

    known = {case.name: case for cases in TABLES.values() for case in cases}
    rows = {
        name: [partial(runs.of_case, known[name], chosen.first_seed, s) for s in chosen.seeds(5)]
        for name in _REPEATED
        if chosen.includes(known[name])
    }
    return Table(rows, lines)


def _reach(runs: Runs, chosen: Selection) -> Table:
    """Is a client caught once its wrong labels reach 1 to 1.2 times its `detectable` share?"""

    def lines(done: dict[str, list[Run]]) -> Iterator[str]:
        yield _header(["data"], ["clients mislabelled", "caught"])
        caught = {
            kind: [c.status == "removed" for run in done[kind] for c in run if c.poisoned_share]
            for kind in done
        }
        yield from _counted(caught, "at least 85%", lambda share: share >= 0.85)
        blind = [not run for planted in done.values() for run in planted]
        yield f"\nIn {sum(blind)} of {len(blind)} federations no client has a `detectable` share."

    return Table(_by_kind(runs.planted, chosen.seeds(140), chosen.match), lines)


def _counted(
    events: dict[str, list[bool]], target: str, meets: Callable[[float], bool]
) -> Iterator[str]:
    """How often something happened in each row, and in all of them against the target."""

    def figures(happened: list[bool]) -> tuple[str, str]:
        share = f" ({np.mean(happened):.1%})" if happened else ""
        return str(len(happened)), f"{sum(happened)}{share}"

    yield from (_line(name, *figures(row), "") for name, row in events.items())
    total = [event for row in events.values() for event in row]
    met = bool(total) and meets(sum(total) / len(total))
    yield _line("all", *figures(total), f"{target}, {_met(met)}")


def _header(names: Sequence[str], figures: Sequence[str]) -> str:
    rule = _line(*["---"] * len(names), *["--:"] * len(figures), "---")
    return f"{_line(*names, *figures, 'target')}\n{rule}"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _met(met: bool) -> str:
    return "met" if met else "**missed**"


PLANS: dict[str, Callable[[Runs, Selection], Table]] = {
    **{name: partial(_of_cases, cases) for name, cases in TABLES.items()},
    "clean": _clean,
    "seeds": _seeds,
    "reach": _reach,
}
