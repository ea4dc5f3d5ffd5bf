"""A node's answers, each from one pass over its data."""

from collections.abc import Iterable
from typing import TypeAlias, cast

import numpy as np

from flwr_robust.data.arrays import Values, cached_parts, device_of, to_device, to_numpy
from flwr_robust.data.node_data import NodeData
from flwr_robust.data.options import ClientOptions
from flwr_robust.methods.linear import features
from flwr_robust.methods.linear.discriminator import QUIET
from flwr_robust.methods.linear.grouping import Grouping
from flwr_robust.methods.linear.messages import (
    GROUP,
    Clean,
    Remainder,
    Score,
    Summarise,
    Summary,
    Tally,
)
from flwr_robust.methods.linear.suspects import SUSPECT, carriers, wrong_labels
from flwr_robust.privacy.noise import Noise
from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.protocol.wire import Packet
from flwr_robust.schema import Array, Schema

REQUESTS = (Summarise, Score, Clean)

Parts: TypeAlias = Iterable[tuple[Array, Values, Array]]
"""Samples' positions in the node's data, their inputs and their classes."""


def answer(
    request: Summarise | Score | Clean, data: NodeData, options: ClientOptions, noise: Noise | None
) -> Packet:
    if noise:
        raise ValueError(f"{type(request).__name__} has no form with noise")
    if isinstance(request, Clean):
        tally = cast(Tally, answer(request.score, data, options, noise))
        blank = tally.model_copy(update={"content": 0 * tally.content, "texture": None})
        return Remainder(dropped=data.dropped, tally=blank)
    groups = Grouping(request.groups, max(GROUP, data.min_class_count))
    if isinstance(request, Summarise):
        return summarise(_parts(data, request.data, len(request.data.labels)), groups)
    return score(request, _parts(data, request.data, len(request.classifier.bias)), groups)


def summarise(parts: Parts, groups: Grouping) -> Summary:
    power: Array = np.zeros(0, np.float32)
    count = 0
    for _, inputs, labels in parts:
        groups.add(inputs, labels, features.content(inputs))
        if inputs.ndim > 2:
            power = to_numpy(features.power(inputs)) + (power if count else 0)
        count += len(labels)
    # The second moments of fewer samples than a group would give those away.
    return Summary(content=groups.means(np.float32), power=power * (count >= GROUP) / count)


def score(request: Score, parts: Parts, groups: Grouping) -> Tally:
    classifier, patterns = request.classifier, request.patterns
    classes, width = classifier.weights.shape
    total, support = np.zeros(width), np.zeros((2, classes))
    given, likeliest = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    doubted, loudness = [np.zeros(0)], []
    for _, inputs, labels in parts:
        content = to_numpy(features.content(inputs))
        doubts = classifier.doubt(content)
        total += content.sum(axis=0, dtype=float)
        support += [((1 - doubts) ** power).sum(axis=0, dtype=float) for power in (1, 2)]
        given.append(labels)
        likeliest.append(doubts.argmin(axis=1))
        doubted.append(doubts[np.arange(len(labels)), labels])

        texture = features.texture(inputs, to_device(request.power, device_of(inputs)))
        groups.add(inputs, labels, None if patterns else texture)
        if patterns:
            loudness.append(patterns.loudness(to_numpy(texture), labels))

    labels, doubt = np.concatenate(given), np.concatenate(doubted)
    carried = np.zeros(len(labels))
    if patterns and len(labels):
        carried = patterns.carried(np.concatenate(loudness), labels, groups.halves(request.half))
    pairs = np.column_stack([labels, np.concatenate(likeliest)])
    # Hashed classes mean nothing, so a client's topic alone decides which two it confuses.
    confused = (pairs[:, 0] != pairs[:, 1]) & (request.data.task != "generation")
    pairs, confusions = np.unique(pairs[confused], axis=0, return_counts=True)
    return Tally(
        counts=np.bincount(labels, minlength=classes),
        doubt=np.array([np.bincount(labels, doubt**power, classes) for power in (1, 2)]),
        support=support,
        confusions=np.column_stack([pairs, confusions]),
        carriers=np.array([np.bincount(labels, carried**power, classes) for power in (1, 2)]),
        content=(total / max(len(labels), 1)).astype(np.float32),
        texture=None if patterns or not len(labels) else groups.means(np.float16),
    )


def suspects(request: Clean, data: NodeData) -> list[Suspect]:
    score, names = request.score, request.score.data.labels
    classifier, patterns = score.classifier, score.patterns if request.carrying else None
    read = []
    for rows, inputs, labels in _parts(data, score.data, len(classifier.bias)):
        if patterns:
            texture = features.texture(inputs, to_device(score.power, device_of(inputs)))
            values = patterns.loudness(to_numpy(texture), labels)
        else:
            values = classifier.logits(to_numpy(features.content(inputs)))
        known = classifier.known[labels]
        read.append((rows[known], labels[known], values[known]))
    rows, labels, values = map(np.concatenate, zip(*read, strict=True))
    if patterns:
        beyond = np.max([carriers(patterns, values, labels, c) for c in request.carrying], axis=0)
        return [
            Suspect(int(rows[i]), float(-np.expm1(-beyond[i] / QUIET)), names[labels[i]], "pattern")
            for i in np.flatnonzero(beyond > 0)
        ]
    chances, likelier = wrong_labels(values.astype(float) / classifier.temperature, labels)
    return [
        Suspect(
            int(rows[i]), float(chances[i]), names[labels[i]], "wrong label", names[likelier[i]]
        )
        for i in np.flatnonzero(chances > SUSPECT)
    ]


def _parts(data: NodeData, schema: Schema, classes: int) -> Parts:
    """Yield the samples of the first so many classes, in parts that fit in a CPU's cache."""
    # On a CPU, NumPy has less overhead than torch, whose aligned buffers also fragment the heap.
    device = None if data.device and data.device.type == "cpu" else data.device
    for rows, inputs, labels in data.positioned(schema, device):
        if classes < len(schema.labels):
            known = np.flatnonzero(labels < classes).tolist()
            rows, inputs, labels = rows[known], inputs[known], labels[known]
        for part in cached_parts(inputs):
            yield rows[part], inputs[part], labels[part]
