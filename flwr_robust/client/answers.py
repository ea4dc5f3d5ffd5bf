"""Answering screening's requests from a client's training data, as far as its privacy allows."""

from collections.abc import Mapping
from typing import Any

from flwr_robust.client import linear, neural, private
from flwr_robust.client.ledger import Ledger
from flwr_robust.client.noise import Noise
from flwr_robust.client.options import ClientOptions, Node
from flwr_robust.discriminators.device import pick_device
from flwr_robust.discriminators.network import perceptron
from flwr_robust.discriminators.samples import Samples
from flwr_robust.errors import DataError, explain
from flwr_robust.protocol.describe import Describe, Introduction
from flwr_robust.protocol.linear import Summarise
from flwr_robust.protocol.neural import Differentiate, Evaluate
from flwr_robust.protocol.private import Census, Classify, Pool
from flwr_robust.protocol.wire import Packet, Payload, Refusal, Request, decode, encode
from flwr_robust.screening.accounting import cost_of

REQUESTS: tuple[type[Request[Any]], ...] = (
    *(Describe, Summarise),
    *(Evaluate, Differentiate),
    *(Census, Pool, Classify),
)

WEAKEST = 16, 1e-5
"""The largest epsilon, at this delta, that counts as protection where a node has no budget."""


def respond(payload: Mapping[str, object], node: Node, options: ClientOptions) -> Payload:
    """Answer a request, or refuse it.

    Any other failure is raised, which the server takes as a reason to ask again later.
    """
    try:
        request = decode(payload, *REQUESTS)
    except DataError as error:
        raise DataError(f"cannot read the screening request: {error}") from error
    protected = request.release is not None or isinstance(request, Census)
    if objection := _objection(request, node, options, protected=protected):
        return encode(Refusal(name=node.name, reason=objection, unfit=False))
    try:
        samples = Samples(
            node.load(),
            pick_device(options.device),
            options.features,
            options.columns,
            1 if protected else options.min_class_count,  # or one sample could reveal several
            options.batch_size,
        )
        return encode(_answer(request, node, samples, options))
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
        return ledger.charge(release) if release else None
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


def _answer(request: Request[Any], node: Node, samples: Samples, options: ClientOptions) -> Packet:
    noise = Noise(request.release.sigma, node.entropy) if request.release else None
    match request:
        case Describe() if not noise:
            return Introduction(name=node.name, data=samples.describe())
        case Summarise() if not noise:
            return linear.answer(request, samples)
        case Evaluate() | Differentiate():
            return neural.answer(request, samples, options.discriminator or perceptron, noise)
        case Census():
            return private.introduce(node.name, samples, noise)
        case Pool() | Classify() if noise:
            return private.answer(request, samples, noise)
    raise ValueError(f"{type(request).__name__} has no such form, with or without noise")
