"""Answering screening's requests from a client's training data, as far as its privacy allows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flwr_robust.data.options import ClientOptions, Node
from flwr_robust.errors import DataError, explain
from flwr_robust.methods import find_answers
from flwr_robust.privacy.accounting import Ledger, cost_of
from flwr_robust.privacy.public_schema import LABEL_RANGE, NoisyOutline
from flwr_robust.protocol.describe import (
    Describe,
    DescribePrivately,
    Introduction,
    PrivateIntroduction,
)
from flwr_robust.protocol.wire import (
    Packet,
    Payload,
    Refusal,
    Request,
    check_version,
    decode,
    encode,
)

_INTRODUCTIONS: dict[object, type[Request[Any]]] = {
    request.__name__: request for request in (Describe, DescribePrivately)
}

WEAKEST = 16, 1e-5
"""The largest epsilon, at this delta, that counts as protection where a node has no budget."""


def respond(payload: Mapping[str, object], node: Node, options: ClientOptions) -> Payload:
    """Answer a request, or refuse it.

    Any other failure is raised, which the server takes as a reason to ask again later.
    """
    try:
        check_version(payload)
        kind = payload.get("kind")
        request = decode(payload, _INTRODUCTIONS.get(kind) or find_answers(kind)[0])
    except DataError as error:
        raise DataError(f"cannot read the screening request: {error}") from error
    protected = request.release is not None or isinstance(request, DescribePrivately)
    if objection := _objection(request, node, options, protected=protected):
        return encode(Refusal(name=node.name, reason=objection, unfit=False))
    try:
        return encode(_answer(request, node, options, protected=protected))
    except DataError as error:
        reason = "its data are unfit, and the details are private" if protected else explain(error)
        return encode(Refusal(name=node.name, reason=reason[:1000]))


def _objection(
    request: Request[Any], node: Node, options: ClientOptions, *, protected: bool
) -> str | None:
    """Return why the node's privacy forbids an answer, or else charge it to the ledger."""
    ledger = Ledger.configured(node.config)
    if not protected and ledger:
        return "it has a privacy budget; set screen_epsilon on the server"
    release = request.release
    if ledger:
        return ledger.charge(release.cost, release.still_to_come) if release else None
    if options.allow_unprotected:
        return None
    if not protected and node.has_privacy_mods:
        return (
            "its app uses privacy mods, which do not cover screening; set screen_epsilon on "
            "the server, or allow_unprotected=True in the app"
        )
    guarded = node.has_privacy_mods or options.min_class_count > 1
    if guarded and release and release.cost + release.still_to_come > cost_of(*WEAKEST) * 1.001:
        return (
            f"it guards its privacy, and an epsilon over {WEAKEST[0]} is too weak; lower "
            "screen_epsilon, or give the node a budget of its own"
        )
    return None


def _answer(
    request: Request[Any], node: Node, options: ClientOptions, *, protected: bool
) -> Packet:
    # A SuperNode starts a process for each message, and training may have no use for torch.
    from flwr_robust.data.node_data import NodeData, pick_device
    from flwr_robust.data.pretrained import load_features
    from flwr_robust.privacy.noise import Noise

    data = NodeData(
        node.load(),
        pick_device(options.device),
        load_features(options.features),
        options.columns,
        1 if protected else options.min_class_count,  # or one sample could reveal several
        options.batch_size,
    )
    noise = Noise(request.release.sigma, node.entropy) if request.release else None
    if isinstance(request, Describe):
        if noise:
            raise ValueError("Describe has no form with noise")
        return Introduction(name=node.name, data=data.describe())
    if isinstance(request, DescribePrivately):
        shape, counts = data.label_counts(LABEL_RANGE if noise else 0)
        outline = NoisyOutline(shape, data.embedding, noise.add(counts) if noise else np.zeros(0))
        return PrivateIntroduction(name=node.name, data=outline)
    _, answers = find_answers(type(request).__name__)
    return answers.answer(request, data, options, noise)
