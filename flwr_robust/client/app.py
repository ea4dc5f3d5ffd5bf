"""Adding screening to a ClientApp of either Flower API."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp

from flwr_robust._flower import FIT_METRICS, lifespan, records_of
from flwr_robust.client.answers import log_notice, respond
from flwr_robust.client.changes import Watch
from flwr_robust.client.discretion import discreetly
from flwr_robust.client.kept import forget
from flwr_robust.client.node import Node, memory_of
from flwr_robust.client.private_training import trains_privately
from flwr_robust.client.quarantine import Cleaner, enforced
from flwr_robust.data.options import ClientOptions, Columns, Features, Inputs, TrainingData
from flwr_robust.errors import SettingsError
from flwr_robust.protocol.describe import FINGERPRINT_KEY
from flwr_robust.protocol.messages import reply_message, request_payload
from flwr_robust.protocol.notice import NOTICE_KEY
from flwr_robust.protocol.wire import ENCLOSURE
from flwr_robust.verdict import Task

if TYPE_CHECKING:
    import torch

    from flwr_robust.data.options import NetworkFactory


def screenable(
    app: ClientApp,
    *,
    data: Callable[[Context], TrainingData],
    task: Task | None = None,
    inputs: Inputs | None = None,
    features: Features | None = None,
    discriminator: NetworkFactory | None = None,
    columns: Columns | None = None,
    clean: bool = False,
    min_class_count: int = 1,
    allow_unprotected: bool = False,
    batch_size: int = 256,
    device: str | torch.device = "auto",
) -> ClientApp:
    """Return an app that answers screening's requests and passes all else to `app`.

    Screening's messages bypass the app's mods. A node's privacy budget is in its node config.

    Args:
        app: A ClientApp of either API.
        data: Takes the node's Context, and returns its training data: arrays `(x, y)`, a table,
            a Dataset, a DataLoader or an iterable of batches.
        task: `classification`, `regression`, `multilabel`, `segmentation` or `generation`.
            By default it is inferred from the targets: whole numbers and words are classes.
        inputs: Reads arrays as `text` (token ids), `series` (such as audio), or `images` of any
            size. Strings, and records that vary in size, need none.
        features: Embeds inputs before screening, the same on every node: a function, a module, or
            the name or folder of a pretrained model, such as `timm/resnet18.a1_in1k`.
        discriminator: For `neural` and `paper`, builds the network from `(shape, outputs)`.
        columns: The keys of the inputs and then the label in dicts, or their places in tuples.
        clean: Lets the node set its poisoned samples aside, in place of being removed. It must
            then train on `cleaned(context, data)`.
        min_class_count: Classes with fewer samples are withheld, and so go unscreened.
        allow_unprotected: Answer without noise although the app uses privacy mods or Opacus.
        batch_size: How many samples are processed at once. A DataLoader keeps its own.
        device: Where to compute. `auto` is the GPU where there is one.

    Returns:
        The ClientApp for Flower to run. Handlers may be registered on either app.

    Raises:
        SettingsError: An option has a value that cannot work.

    Example:
        >>> import numpy as np
        >>> from flwr.clientapp import ClientApp
        >>> from flwr_robust import screenable
        >>> def load(context):
        ...     with np.load(context.node_config["data-path"]) as stored:
        ...         return stored["x"], stored["y"]
        >>> app = screenable(ClientApp(), data=load, min_class_count=3)
    """
    if not callable(data):
        raise SettingsError("`data` must be a function from the node's Context to its data")
    options = ClientOptions(
        task=task,
        inputs=inputs,
        features=features,
        discriminator=discriminator,
        columns=columns,
        clean=clean,
        min_class_count=min_class_count,
        allow_unprotected=allow_unprotected,
        batch_size=batch_size,
        device=device,
    )
    return ScreenableApp(app, data, options)


class ScreenableApp(ClientApp):
    """Wraps an app, because one made from a `client_fn` accepts no further handlers."""

    def __init__(
        self, app: ClientApp, data: Callable[[Context], TrainingData], options: ClientOptions
    ) -> None:
        super().__init__()
        self.app, self.data, self.options = app, data, options

    def __call__(self, message: Message, context: Context) -> Message:
        request = request_payload(message)
        if request is None:
            return self._pass_on(message, context)
        # The lifespan may open what `data` reads, and the cleaner writes the list of suspects.
        with discreetly(), lifespan(self.app, context), Cleaner(context) as cleaner:
            node, options = self.node(message, context), self.options_for(context)
            reply = respond(request, node, options, cleaner if options.clean else None)
        return reply_message(reply, message)

    def _pass_on(self, message: Message, context: Context) -> Message:
        """Pass a message to the app, less screening's additions, and add a fingerprint if asked."""
        forget(memory_of(context))
        asked = False
        for record in records_of(message.content, ConfigRecord).values():
            asked |= bool(record.pop(FINGERPRINT_KEY, False))
            if text := record.pop(NOTICE_KEY, None):
                log_notice(self.node(message, context), str(text))
        with enforced(message, context):
            reply = self.app(message, context)
        if asked and reply.has_content():
            with lifespan(self.app, context), Cleaner(context):
                watch = Watch(self.node(message, context), self.options_for(context))
                if fingerprint := watch.after_training():
                    name = FIT_METRICS if FIT_METRICS in reply.content else ENCLOSURE
                    record = cast(ConfigRecord, reply.content.setdefault(name, ConfigRecord()))
                    record[FINGERPRINT_KEY] = fingerprint
        return reply

    def node(self, message: Message, context: Context) -> Node:
        guarded = trains_privately(self.app, self.data)
        load, memory = partial(self.data, context), memory_of(context)
        return Node(context.node_config, load, guarded, wrapped=True, memory=memory)

    def options_for(self, context: Context) -> ClientOptions:
        return self.options

    # Handlers that are registered after wrapping belong to the wrapped app too.

    def train(self, *args: Any, **kwargs: Any) -> Any:
        return self.app.train(*args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return self.app.evaluate(*args, **kwargs)

    def query(self, *args: Any, **kwargs: Any) -> Any:
        return self.app.query(*args, **kwargs)

    def lifespan(self) -> Any:
        return self.app.lifespan()
