"""Answering screening's requests from a client's training data."""

from collections.abc import Callable, Mapping

from flwr_robust.client import linear, neural
from flwr_robust.client.options import ClientOptions
from flwr_robust.discriminators.device import pick_device
from flwr_robust.discriminators.network import perceptron
from flwr_robust.discriminators.samples import Samples
from flwr_robust.discriminators.sources import TrainingData
from flwr_robust.errors import DataError, explain
from flwr_robust.protocol.describe import Describe, Introduction
from flwr_robust.protocol.neural import Differentiate, Evaluate
from flwr_robust.protocol.wire import Payload, Refusal, decode, encode


def respond(
    payload: Mapping[str, object],
    name: str,
    load: Callable[[], TrainingData],
    options: ClientOptions,
) -> Payload:
    """Answer a request, or refuse it if the data are unfit.

    Any other failure is raised, which the server takes as a reason to ask again later.
    """
    try:
        request = decode(payload, Describe, Evaluate, Differentiate, *linear.REQUESTS)
    except DataError as error:
        raise DataError(f"cannot read the screening request: {error}") from error
    name = name[:200]
    try:
        samples = Samples(
            load(),
            pick_device(options.device),
            options.features,
            options.columns,
            options.min_class_count,
            options.batch_size,
        )
        if isinstance(request, Describe):
            return encode(Introduction(name=name, data=samples.describe()))
        if isinstance(request, Evaluate | Differentiate):
            return encode(neural.answer(request, samples, options.discriminator or perceptron))
        return encode(linear.answer(request, samples))
    except DataError as error:
        return encode(Refusal(name=name, reason=explain(error)[:1000]))
