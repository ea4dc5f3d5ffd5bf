"""What a record leaves in the totals, to one who knows every other record.

The audit opens each total, takes out the peer's part with its noise, and subtracts what the known
records add under the very same requests. That leaves the record's own term, w z', and the other
nodes' noise. It is also told the record's label and its weights w, which a server would not know.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from benchmarks.audit.cases import PEER, Target, Trial
from benchmarks.audit.estimate import Feature, Prior, Trace
from benchmarks.audit.recording import Recording
from benchmarks.data import Array
from flwr_robust.checks import CHECKS
from flwr_robust.checks.records import Records
from flwr_robust.checks.terms import Sparse, clipping, shortening
from flwr_robust.client import introduction
from flwr_robust.client.node import MEMORY
from flwr_robust.data.node_data import NodeData
from flwr_robust.data.options import ClientOptions
from flwr_robust.data.sample import Sample
from flwr_robust.layout import Layout
from flwr_robust.methods.linear.answers import answer
from flwr_robust.methods.linear.messages import Learn
from flwr_robust.protocol import masks
from flwr_robust.protocol.describe import MOMENT_WEIGHT, MOST_HISTOGRAMS, Refine, Survey
from flwr_robust.protocol.totals import Arrays, Part, Sums, Total, split
from flwr_robust.protocol.wire import decode
from flwr_robust.stats import scales

TOTALS = Survey, Refine, Learn


class Term(NamedTuple):
    """Each record's features, and its weight in each row of a total. Both have a row a record."""

    z: Array
    weights: Array


@dataclass(frozen=True)
class _Opening:
    """One total: each site's request and exact sums, and the noise that came with them."""

    requests: dict[int, Total]
    sums: dict[int, Arrays]
    noise: Arrays
    deviation: float
    features: dict[str, Feature]
    weights: dict[int, Arrays]


class Reader:
    """Reads the totals of one recording."""

    def __init__(self, trial: Trial, recording: Recording, prior: Prior) -> None:
        self.trial, self.prior = trial, prior
        self.secret = cast(bytes, recording.peer[MEMORY]["secret"])
        self.openings = [
            self._open({i: (decode(ask, *TOTALS), decode(part, Part)) for i, (ask, part) in pairs})
            for pairs in (exchange.items() for exchange in recording.exchanges)
            if all(reply.get("kind") == Part.__name__ for _, (_, reply) in pairs)
        ]

    def read(self, target: Target, screenings: tuple[int, ...]) -> tuple[list[list[Trace]], float]:
        """Return the target's traces in the mean of so many screenings, which divides the noise,
        and by how many deviations of the noise its presence moves one screening's totals."""
        traces: list[list[Trace]] = [[] for _ in screenings]
        moved = 0.0
        for number, total in enumerate(self.openings):
            if target.site not in total.requests:
                continue
            known = _sums(total.requests[target.site], self.trial.without(target))
            for name, noise in total.noise.items():
                signal = total.sums[target.site][name] - known[name]
                moved += float((signal**2).sum()) / total.deviation**2
                if name not in total.features:
                    continue
                w = total.weights[target.site][name][[*target.rows]].sum(axis=0)
                if (gain := float(np.linalg.norm(w))) < 1e-6:
                    continue
                feature = total.features[name]
                own, blur = (
                    (w @ each.reshape(len(w), -1))[: len(feature.scatter)] / gain**2
                    for each in (signal, noise)
                )
                for found, root in zip(traces, np.sqrt(screenings), strict=True):
                    seen, deviation = own + blur / root, total.deviation / gain / root
                    found.append(Trace(f"{number} {name}", feature, seen, deviation))
        return traces, moved**0.5

    def sums(self, site: int, records: tuple[Array, Array]) -> Array:
        """Return all that the site would add with these records, in deviations of the noise."""
        totals = [total for total in self.openings if site in total.requests]
        parts = ((total, _sums(total.requests[site], records)) for total in totals)
        return np.concatenate([own[n].ravel() / t.deviation for t, own in parts for n in t.noise])

    def _open(self, exchange: dict[int, tuple[Any, Part]]) -> _Opening:
        requests = {site: request for site, (request, _) in exchange.items() if site != PEER}
        request, size = exchange[PEER][0], len(exchange[PEER][1].entries) - 1
        empty = masks.mask(np.zeros(size), self.secret, request.cohort)
        total = split(
            masks.add_up([empty, *(exchange[site][1].entries for site in requests)]), request.shapes
        )
        sums = {site: _sums(each, self.trial.sites[site]) for site, each in requests.items()}
        noise = {
            name: total[name] - sum(own[name] for own in sums.values())
            for name in total
            if name not in request.exact
        }
        deviation = float(np.concatenate([each.ravel() for each in noise.values()]).std())
        strangers = _terms(request, self.trial.strangers, distinct=False)
        features = {name: self.prior.fit(term.z) for name, term in strangers}
        weights = {
            site: {name: term.weights for name, term in _terms(each, self.trial.sites[site])}
            for site, each in requests.items()
        }
        return _Opening(requests, sums, noise, deviation, features, weights)


def _sums(request: Total, records: tuple[Array, Array]) -> Arrays:
    """Return what a node with these records would add, before its noise."""
    data = NodeData(records, None, task="classification")
    if isinstance(request, Survey):
        return dict(introduction.survey(request, data).arrays)
    if isinstance(request, Refine):
        return dict(introduction.refine(request, data).arrays)
    alone = cast(Learn, request.model_copy(update={"trials": {}}))
    return dict(cast(Sums, answer(alone, data, ClientOptions(), None)).arrays)


def _terms(
    request: Total, held: tuple[Array, Array], *, distinct: bool = True
) -> Iterator[tuple[str, Term]]:
    """Yield each total's terms, with a row of zeros for a record that takes no part."""
    x, data = held[0], NodeData(held, None, task="classification")
    if isinstance(request, Learn):
        sample = Sample.of(lambda: data.positioned(request.reading.data, None))
    else:
        sample = Sample.of(lambda: data.raw(Layout()))
    sample = sample.distinct() if distinct else sample
    terms: Any = _of_checks if isinstance(request, Learn) else _of_scales
    for name, term in terms(request, sample):
        z, weights = (np.zeros((len(x), each.shape[1]), "f") for each in term)
        z[sample.positions], weights[sample.positions] = term
        yield name, Term(z, weights)


def _of_scales(request: Survey | Refine, sample: Sample) -> Iterator[tuple[str, Term]]:
    """A scale that pools all of a record's values, as an image's does, tells of none."""
    x = np.concatenate([*sample.batches()])
    weights = np.full((len(x), 1), sample.weight(request.cap))
    if x.ndim == 2 and isinstance(request, Refine):
        rough = ((x - request.rough.centre) / request.rough.scale).astype("f")
        moments = scales.moments(rough, rough.clip(-scales.CLIP, scales.CLIP).mean(axis=0))
        yield "moments", Term(moments.reshape(len(x), -1), MOMENT_WEIGHT * weights)
    elif x.ndim == 2 and x.shape[1] <= MOST_HISTOGRAMS:
        cells = scales.bins(x)[..., None] == np.arange(len(scales.CENTRES))
        yield "histograms", Term(cells.reshape(len(x), -1), weights)


def _of_checks(request: Learn, sample: Sample) -> Iterator[tuple[str, Term]]:
    reading = request.reading
    records = Records(reading.data, sample, sample.weight(reading.cap), reading.role == "calm")
    classes = records.labels[:, None] == np.arange(records.classes)
    for check, step in request.steps.items():
        terms = CHECKS[check].terms(step.name, step.given, records)
        factor = records.weight * clipping(*(term.weights for term in terms.values()))
        for name, term in terms.items():
            weights = term.weights * (factor * shortening(term.z))[:, None]
            if term.by_class:
                weights = (classes[..., None] * weights[:, None]).reshape(len(sample), -1)
            z = term.z
            if isinstance(z, Sparse):
                z = z.sums(np.arange(len(sample)), len(sample))
            if z.shape[1] > 1:  # and so more than a count
                yield f"{check}/{name}", Term(z, weights)
