"""All that the engines need of Flower beyond its public interface."""

from flwr.app import Message
from flwr.app.message.message import make_message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["SUPERLINK_NODE_ID", "ErrorCode", "Run", "enter_run", "make_message", "set_message_id"]


def enter_run(run: Run) -> None:
    """Make this process the server of `run`. Until then, `Message(...)` raises."""
    TaskIdentity.run_id = run.run_id
    TaskIdentity.node_id = SUPERLINK_NODE_ID
    TaskIdentity.task_id = 1


def set_message_id(message: Message, message_id: str) -> None:
    """Give `message` its id, as the SuperLink does."""
    message.metadata.__dict__["_message_id"] = message_id
