"""Letting a ClientApp answer for many nodes at once, on the engines that can."""

from collections.abc import Callable, Mapping, Sequence

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

Call = tuple[Message, Context]
Together = Callable[[Sequence[Call]], Mapping[int, Message]]
"""Answers any of the calls, by their positions. It must not change the messages or contexts."""


class BatchingApp(ClientApp):
    """`app`, with a shortcut that gives the same replies for several nodes in one computation.

    `app` answers what `together` leaves out, and all of a batch for which it raises.
    """

    def __init__(self, app: ClientApp, together: Together) -> None:
        super().__init__()
        self.app, self.together = app, together

    def __call__(self, message: Message, context: Context) -> Message:
        return self.app(message, context)
