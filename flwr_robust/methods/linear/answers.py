"""A node's answers to `linear`: it reads its records once, and hands them to each check.

A check gets its own copy of each dict, since simulated nodes share their requests.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from flwr_robust.checks import CHECKS
from flwr_robust.checks.base import Check
from flwr_robust.checks.records import Records
from flwr_robust.checks.terms import sensitivity
from flwr_robust.data.node_data import NodeData
from flwr_robust.data.options import ClientOptions
from flwr_robust.data.sample import Sample
from flwr_robust.errors import SetupError
from flwr_robust.methods.linear.messages import Clean, Learn, Model, Reading, Score, Scores
from flwr_robust.methods.linear.views import split, views_of
from flwr_robust.privacy.noise import Noise
from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.protocol.describe import FEWEST_RECORDS
from flwr_robust.protocol.totals import Arrays, Sums
from flwr_robust.schema import Array

REQUESTS = (Learn, Score, Clean)


def answer(
    request: Learn | Score, data: NodeData, options: ClientOptions, noise: Noise | None
) -> Sums | Scores:
    if noise:
        return _answer_privately(request, data, noise)
    samples = _read(request.reading, data)
    seen = {view: _blocks(request.reading, view, s, data)[0] for view, s in samples.items()}
    if isinstance(request, Score):
        return Scores(scores=_scores(request.models, seen), dropped=data.dropped)
    totals = {name: np.zeros(shape, np.float32) for name, shape in request.shapes.items()}
    if len(seen[""]):
        totals = _totals(request, seen)
    return Sums(totals, scores=_scores(request.trials, seen))


def suspects(request: Clean, data: NodeData) -> list[Suspect]:
    if request.release:  # for the node's own staff, from the private model. Nothing is sent
        model, standard = request.models["labels"].arrays, request.standards["labels"]
        batches = _private_batches(request.reading, data)
        return [each for b in batches for each in CHECKS["labels"].suspects(model, standard, b)]
    everywhere: dict[int, Suspect] = {}
    for view, sample in _read(request.reading, data).items():
        found = {
            suspect.row: suspect
            for records in _blocks(request.reading, view, sample, data)
            for name, standard in request.standards.items()
            if len(records) >= FEWEST_RECORDS and split(name)[1] == view
            for suspect in _check(name, records).suspects(
                dict(request.models[name].arrays), dict(standard), records
            )
        }
        # A suspect's copies were not looked at, and go with it.
        keys = zip(sample.digests.tolist(), sample.labels.tolist(), strict=True)
        rows = dict(zip(sample.positions.tolist(), keys, strict=True))
        by_key = {rows[row]: suspect for row, suspect in found.items()}
        everywhere |= {r: replace(by_key[key], row=r) for r, key in rows.items() if key in by_key}
    return [*everywhere.values()]


def _read(reading: Reading, data: NodeData) -> dict[str, Sample]:
    """Return the records in each view."""
    # On a CPU, NumPy has less overhead than torch, and uses less memory.
    device = None if data.device and data.device.type == "cpu" else data.device
    whole = Sample.of(partial(data.positioned, reading.data, device))
    views = views_of(reading.data).items()
    return {name: whole.through(view.read) if view.read else whole for name, view in views}


def _blocks(reading: Reading, view: str, sample: Sample, data: NodeData) -> list[Records]:
    """Return the distinct records in blocks that fit in memory. Only the first is in totals."""
    generator = np.random.default_rng(np.frombuffer(data.entropy(32), np.uint32))
    missed = (name.partition("/") for name in reading.missed)
    own = {f"{split(check)[0]}/{step}" for check, _, step in missed if split(check)[1] == view}
    return [
        Records(
            views_of(reading.data)[view].schema,
            block,
            0 if number or reading.role == "outside" else block.weight(reading.cap),
            calm=reading.role == "calm",
            unlisted=data.unlisted(reading.data),
            generator=generator,
            missed=own,
        )
        for number, block in enumerate(sample.distinct().blocks())
    ]


def _totals(request: Learn, seen: Mapping[str, Records]) -> Arrays:
    totals: Arrays = {}
    for check, step in request.steps.items():
        records = seen[split(check)[1]]
        terms = _check(check, records).terms(step.name, dict(step.given), records)
        totals |= {f"{check}/{name}": total for name, total in records.part(terms).items()}
    return totals


def _scores(models: dict[str, Model], seen: Mapping[str, Records]) -> Arrays:
    def score(name: str, model: Model) -> Array:
        records = seen[split(name)[1]]
        if len(records) < FEWEST_RECORDS and not records.private:
            return np.zeros(model.width)
        return _check(name, records).score(dict(model.arrays), records)

    return {name: score(name, model) for name, model in models.items()}


def _check(name: str, records: Records) -> Check:
    if not (check := CHECKS.get(split(name)[0])):
        raise SetupError(f"it lacks the check {name!r:.40}; call register_check in its app too")
    if not check.applies(records.schema, private=records.private):
        raise ValueError(f"the check {name} does not apply to these data or to a privacy budget")
    return check


def _private_batches(reading: Reading, data: NodeData) -> Iterator[Records]:
    for batch in data.lenient_positioned(reading.data):
        yield Records(reading.data, Sample.of(partial(list, [batch])), 1, private=True)


def _answer_privately(
    request: Learn | Score | Clean, data: NodeData, noise: Noise
) -> Sums | Scores:
    """Add up each batch's answers, in which every record counts once and sways no other's term."""
    asked = request.steps if isinstance(request, Learn) else request.models
    if [*asked] != ["labels"] or isinstance(request, Clean) or getattr(request, "trials", None):
        raise ValueError("under a privacy budget only the labels check runs, and nobody cleans")
    sums: dict[str, Array] = {}
    for records in _private_batches(request.reading, data):
        if isinstance(request, Learn):
            own = _totals(request, {"": records})
        else:
            own = _scores(request.models, {"": records})
        sums = {name: sums.get(name, 0) + array.astype(float) for name, array in own.items()}
    if isinstance(request, Learn):
        return Sums(sums, sensitivity(sums["labels/sums"].shape[-1] - 1))
    return Scores(scores={name: noise.add(counts) for name, counts in sums.items()})
