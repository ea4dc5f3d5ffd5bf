"""Reaching into the strategy that `Screened` wraps, and into those that it wraps in turn."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from flwr_robust._flower import calling_strategies

_ABSENT = object()


def layers(strategy: Any) -> Iterator[Any]:
    """Yield a strategy and those inside it. Flower's wrappers keep theirs in `strategy`."""
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def samples_nodes(strategy: Any) -> bool:
    """Whether it trains on only a fraction of the nodes in a round."""
    names = "fraction_train", "fraction_fit"
    return any(0 < getattr(layer, name, 1) < 1 for layer in layers(strategy) for name in names)


def overrides(strategy: Any, method: str) -> bool:
    """Whether the app's own code defines this method, in any layer."""
    methods = (getattr(layer, method, None) for layer in layers(strategy))
    packages = {str(getattr(m, "__module__", "")).partition(".")[0] for m in methods if m}
    return not packages <= {"flwr", "flwr_robust"}


def options_for(kind: type, holder: object) -> dict[str, Any]:
    """Return those attributes of `holder` that are options of the class `kind`."""
    names = inspect.signature(kind).parameters
    return {name: value for name, value in vars(holder).items() if name in names}


@contextmanager
def patched(owner: object, **attributes: object) -> Iterator[None]:
    """Set attributes on one object, and undo that on leaving the block."""
    own = vars(owner)
    before = {name: own.get(name, _ABSENT) for name in attributes}
    own.update(attributes)
    try:
        yield
    finally:
        own.update(before)
        for name in (name for name, value in before.items() if value is _ABSENT):
            del own[name]


@contextmanager
def routed(inner: object, outer: object, names: Iterable[str]) -> Iterator[None]:
    """Send `inner`'s calls of its own methods to `outer`, which may then call the real ones."""
    direct = {name: getattr(inner, name) for name in names}

    def detour(name: str, *arguments: Any, **options: Any) -> Any:
        with patched(inner, **direct):
            return getattr(outer, name)(*arguments, **options)

    with patched(inner, **{name: partial(detour, name) for name in direct}):
        yield


class NoiseSizing:
    """Keeps Flower's DP wrappers from adding too little noise when screening leaves fewer nodes.

    They divide their noise by `num_sampled_clients`, so that is lowered to the number that train.
    """

    def __init__(self, strategy: Any) -> None:
        self._inside = _with_noise(layers(strategy))
        self._planned: dict[int, tuple[Any, int]] = {}

    @contextmanager
    def following_the_sample(self) -> Iterator[None]:
        """Use it around sampling: a privacy accountant reads the number as messages are made."""
        for wrapper in (*self._inside, *_with_noise(calling_strategies())):
            self._planned.setdefault(id(wrapper), (wrapper, wrapper.num_sampled_clients))
        self.size_for(0)

        def counting(configure: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            messages = list(configure(*arguments, **options))
            self.size_for(len(messages))
            return messages

        with ExitStack() as stack:
            for inner in (w.strategy for w in self._inside if getattr(w, "accountant", None)):
                configure = partial(counting, inner.configure_train)
                stack.enter_context(patched(inner, configure_train=configure))
            yield

    def size_for(self, nodes: int) -> None:
        """Size the noise for so many nodes, but never below what was planned. 0 resets it."""
        for wrapper, planned in self._planned.values():
            wrapper.num_sampled_clients = min(nodes or planned, planned)


def _with_noise(strategies: Iterable[Any]) -> list[Any]:
    return [each for each in strategies if "num_sampled_clients" in getattr(each, "__dict__", ())]
