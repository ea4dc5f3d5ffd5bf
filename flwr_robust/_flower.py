"""Every use of Flower's internals, and every difference between its versions from 1.23 on."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from importlib import import_module
from types import FrameType
from typing import Any, TypeVar

import flwr
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from flwr_robust.errors import FlwrRobustError
from flwr_robust.version import __version__

R = TypeVar("R")

_PRIVACY_MOD = re.compile(r"flwr\.client(app)?\.mod\.(localdp|centraldp|secure_aggregation)")
_NO_HANDLER = re.compile("No get_properties function|Invalid message type")
_PLAIN_WORDS = {
    r"^Message contains an Error \(reason: (.*)\)\. It originated during .*": r"\1",
    r"^<class '(?:[\w.]*\.)?(\w+)'>:<'(.*)'>$": r"\1: \2",
    r"^Error: Node Unavailable .*": "the node went offline.",
    r"^Error: (Reply )?Message Unavailable .*": "the message expired or was lost.",
    r"^ModuleNotFoundError: No module named 'flwr_robust'$": "install flwr-robust on the node.",
    r"^.*it uses protocol version \d+, not ([12]); install the same flwr-robust.*": (
        rf"the node has flwr-robust 0.\1.0 and the server {__version__}; upgrade the node."
    ),
}
"""Patterns that unwrap Flower's error texts, outermost first, and their plain replacements.

The last matches a node on 0.1.0 or 0.2.0, whose error gives only its protocol's version.
"""


def _missing(name: str) -> FlwrRobustError:
    return FlwrRobustError(
        f"flwr {flwr.__version__} lacks {name}, on which flwr-robust relies; "
        "upgrade flwr-robust, or install a version of flwr from 1.23 to 1.42"
    )


def _attribute(owner: object, name: str) -> Any:
    if not hasattr(owner, name):
        raise _missing(f"{type(owner).__name__}.{name}")
    return getattr(owner, name)


@cache
def _find(name: str, *modules: str) -> Any:
    """Return `name` from the first of Flower's modules that has it. List the newest first."""
    for module in modules:
        with suppress(ImportError, AttributeError):
            return getattr(import_module(f"flwr.{module}"), name)
    raise _missing(f"flwr.{modules[0]}.{name}")


GET_PROPERTIES: str = _find("MessageTypeLegacy", "common.constant").GET_PROPERTIES
SUPERLINK_NODE_ID: int = _find("SUPERLINK_NODE_ID", "common.constant")
FIT_METRICS = "fitres.metrics"
"""The record of a reply that holds a legacy client's metrics, under SecAgg+ too."""
ErrorCode: Any = _find("ErrorCode", "common.constant")


def legacy_content(value: object) -> Any:
    """Return a GetPropertiesIns or a GetPropertiesRes as the content of a message."""
    name = f"{type(value).__name__.lower()}_to_recorddict"
    return _find(name, "compat.common.recorddict_compat", "common.recorddict_compat")(value)


def records_of(content: RecordDict, kind: type[R]) -> dict[str, R]:
    """Return the records of one kind. Flower's own views revalidate them, which is slow."""
    return {name: record for name, record in content.items() if isinstance(record, kind)}


def plain_error(reason: str | None) -> str:
    """Return an error's cause in words for an operator, the same on both APIs."""
    reason = reason or "no reason given"
    for pattern, words in _PLAIN_WORDS.items():
        reason = re.sub(pattern, words, reason, flags=re.DOTALL)
    return reason


def lacks_handler(error: str) -> bool:
    """Whether an error says that the app has no handler for screening's messages."""
    return bool(_NO_HANDLER.search(error))


def valid_train_replies(fedavg: object, replies: Iterable[Message]) -> list[Message]:
    """Check and log replies as FedAvg does, and return those without an error."""
    return list(_attribute(fedavg, "_check_and_log_replies")(replies, is_train=True)[0])


def default_metrics_averager() -> object:
    """Return the function with which FedAvg averages metrics, unless it is given another."""
    return _find("aggregate_metricrecords", "serverapp.strategy.strategy_utils")


def lifespan(app: ClientApp, context: Context) -> AbstractContextManager[None]:
    """Return the context manager that `@app.lifespan()` registered."""
    opened: AbstractContextManager[None] = _attribute(app, "_lifespan")(context)
    return opened


def handlers(app: ClientApp) -> list[Callable[..., Message]]:
    """Return the app's handlers of either API, whose closures hold the user's functions."""
    found = _attribute(app, "_call"), *_attribute(app, "_registered_funcs").values()
    return [handler for handler in found if handler]


def has_privacy_mods(app: ClientApp) -> bool:
    """Whether a DP or SecAgg mod wraps the app or one of its handlers."""
    _check_mods_are_visible()
    mods = _mods(app)
    kinds = [kind for mod in mods for kind in (getattr(mod, "func", mod), *type(mod).__mro__)]
    return any(_PRIVACY_MOD.match(getattr(kind, "__module__", "")) for kind in kinds)


def _mods(app: ClientApp) -> Iterator[Any]:
    yield from _attribute(app, "_mods")
    for handler in _attribute(app, "_registered_funcs").values():
        while inspect.isfunction(handler) and {"_mod", "_ffn"} <= {*handler.__code__.co_freevars}:
            enclosed = inspect.getclosurevars(handler).nonlocals
            yield enclosed["_mod"]
            handler = enclosed["_ffn"]


@cache
def _check_mods_are_visible() -> None:
    """Raise if Flower no longer keeps a handler's mods in its closure, where `_mods` looks."""
    probe = ClientApp()
    mod: Callable[..., Any] = lambda *_: None  # noqa: E731
    probe.train(mods=[mod])(mod)
    if mod not in _mods(probe):
        raise _missing("a way to see a handler's mods")


def calling_app() -> tuple[Context, ClientApp] | None:
    """Return the Context and the ClientApp on this thread's stack: a NumPyClient gets neither."""
    calls = _calls(inspect.currentframe())
    return next(((context, app) for context, app in calls if app is not None), None)


def running_apps() -> list[tuple[Context, ClientApp | None]]:
    """Return every Context that a thread of this process is working with, and its app if known."""
    return [call for frame in sys._current_frames().values() for call in _calls(frame)]


def _calls(frame: FrameType | None) -> Iterator[tuple[Context, ClientApp | None]]:
    """Yield each `context` variable up the stack, with the app if the frame is one of its own."""
    if "context" not in inspect.signature(ClientApp.__call__).parameters:
        raise _missing("the parameter `context` of ClientApp.__call__")
    while frame:
        if "context" in (*frame.f_code.co_varnames, *frame.f_code.co_freevars):
            context, owner = frame.f_locals.get("context"), frame.f_locals.get("self")
            if isinstance(context, Context):
                yield context, owner if isinstance(owner, ClientApp) else None
        frame = frame.f_back


def planned_rounds() -> int | None:
    """Return the run's number of rounds from Flower's frames, as a strategy is not given it."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        names = frame.f_locals if frame.f_globals.get("__name__", "").startswith("flwr.") else {}
        config = getattr(names.get("context"), "config", None)  # a legacy workflow's
        if rounds := names.get("num_rounds") or getattr(config, "num_rounds", None):
            return int(rounds)
    return None


def calling_strategies() -> list[Any]:
    """Return Flower's own strategies on this stack, which are those that wrap the caller."""
    frame, found = inspect.currentframe(), []
    while frame := frame and frame.f_back:
        if re.match(r"flwr\.server(app)?\.strategy\.", frame.f_globals.get("__name__", "")):
            found.append(frame.f_locals.get("self"))
    return found


def empty_run(run_id: int) -> Any:
    """Return a Run with no app and no config, for a simulated Grid."""
    return _find("Run", "supercore.run", "common.typing").create_empty(run_id=run_id)


def enter_run(run: Any) -> None:
    """Make this process the server of `run`. Until then, `Message(...)` may raise."""
    with suppress(FlwrRobustError):  # older versions have no TaskIdentity, and need none
        identity = _find("TaskIdentity", "supercore.task_identity")
        identity.run_id, identity.node_id, identity.task_id = run.run_id, SUPERLINK_NODE_ID, 1


def make_message(metadata: object, content: object = None, error: object = None) -> Message:
    """Return a Message with this metadata, which the public constructor would replace."""
    make = _find("make_message", "app.message.message", "common.message")
    message: Message = make(metadata, content, error)
    return message


def set_message_id(message: Message, message_id: str) -> None:
    """Give `message` its id, as the SuperLink does."""
    _attribute(message.metadata, "_message_id")
    message.metadata.__dict__["_message_id"] = message_id
