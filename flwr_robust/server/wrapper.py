"""The options and the bookkeeping that both APIs' `Screened` share."""

import inspect
import os
from collections.abc import Iterable
from logging import INFO, WARNING
from typing import Any, ClassVar, Generic, TypeVar

from flwr.common.logger import log

from flwr_robust.errors import ScreeningError, SettingsError
from flwr_robust.screening.private.census import PublicSchema
from flwr_robust.screening.verdict import Verdict
from flwr_robust.screening.weights import Weighting
from flwr_robust.server.checkpoint import Checkpoint
from flwr_robust.server.gate import Gate
from flwr_robust.server.interview import MIN_NODES
from flwr_robust.server.layers import layers
from flwr_robust.server.methods import METHODS, Linear, Method
from flwr_robust.server.methods.private_linear import PrivateLinear
from flwr_robust.server.policy import Policy, identifiers
from flwr_robust.server.privacy import Privacy
from flwr_robust.server.progress import Progress

S = TypeVar("S")


class Wrapper(Generic[S]):
    """A strategy with a gate in front of it."""

    _api: ClassVar[type]
    _stateless: ClassVar[tuple[type, ...]]
    """Flower's strategies that carry nothing from round to round, and so resume exactly."""

    def __init__(
        self,
        strategy: S,
        *,
        method: str | Method = "linear",
        weighting: Weighting = "capped",
        seed: int | None = None,
        expected_nodes: int | None = None,
        wait: float = 120,
        timeout: float = 600,
        rescreen_every: int | None = None,
        report_only: bool = False,
        evaluate_all: bool = False,
        screen_epsilon: float | None = None,
        screen_delta: float = 1e-5,
        schema: PublicSchema | None = None,
        trust: Iterable[int | str] = (),
        exclude: Iterable[int | str] = (),
        verdict: Verdict | str | os.PathLike[str] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        """Wrap a strategy.

        Args:
            strategy: Any Flower strategy of the same API. It sees only the trusted nodes.
            method: `linear`, `neural` or `paper`, or one of those classes with its options.
            weighting: `capped` counts a node's examples up to twice the median, `equal` ignores
                them, and `examples` leaves Flower's counts alone.
            seed: Fixes screening's randomness. By default it is drawn afresh and recorded.
            expected_nodes: How many nodes to wait for. By default, until no more are joining.
            wait: Seconds to wait for nodes to connect.
            timeout: Seconds to wait for the replies of one screening round.
            rescreen_every: Screen everyone again after this many training rounds.
            report_only: Reach and log the verdict, but let every node train as usual.
            evaluate_all: Let nodes that do not train take part in evaluation.
            screen_epsilon: Makes each screening differentially private, with `screen_delta`.
            schema: For private screening, what is already known of the data.
            trust: Ids of nodes that train whatever screening finds.
            exclude: Ids or names of nodes that never train.
            verdict: A verdict, or its file, to reuse. Nodes that it lacks are screened.
            checkpoint: A folder for the verdict and the progress, from which a restart resumes.
        """
        if not isinstance(strategy, self._api):
            raise SettingsError(
                f"{type(strategy).__name__} is not a strategy of this API; wrap those of "
                "flwr.serverapp.strategy in flwr_robust.Screened, and those of "
                "flwr.server.strategy in flwr_robust.legacy.Screened"
            )
        if not isinstance(method, Method) and method not in METHODS:
            raise SettingsError(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
        if expected_nodes is not None and expected_nodes < MIN_NODES:
            raise SettingsError(f"{expected_nodes} nodes are too few; use at least {MIN_NODES}")
        if seed is not None and not 0 <= seed < 2**63:
            raise SettingsError(f"seed is {seed}; choose a whole number from 0 to 2**63 - 1")
        if not (wait >= 0 and timeout > 0) or (rescreen_every is not None and rescreen_every < 1):
            raise SettingsError("use wait >= 0, timeout > 0 and rescreen_every >= 1")
        if report_only and (trust or exclude):
            raise SettingsError("report_only lets every node train; drop it, or trust and exclude")
        if schema is not None and screen_epsilon is None:
            raise SettingsError("a schema serves private screening; set screen_epsilon, or drop it")
        method = method if isinstance(method, Method) else METHODS[method]()
        privacy = None if screen_epsilon is None else Privacy(screen_epsilon, screen_delta, schema)

        self.strategy = strategy
        self._evaluate_all = evaluate_all
        self._checkpoint = Checkpoint(checkpoint)
        self._gate = Gate(
            method=PrivateLinear(**vars(method)) if privacy and type(method) is Linear else method,
            privacy=privacy,
            policy=Policy(weighting, identifiers("trust", trust), identifiers("exclude", exclude)),
            checkpoint=self._checkpoint,
            seed=seed,
            reused=Verdict.load(verdict) if isinstance(verdict, str | os.PathLike) else verdict,
            expected_nodes=expected_nodes,
            wait=wait,
            timeout=timeout,
            rescreen_every=rescreen_every,
            report_only=report_only,
        )
        self._progress = self._checkpoint.load("training", Progress) or Progress()
        self._resumed = self._progress.rounds
        if checkpoint is not None:
            self._announce_checkpoint()

    @property
    def verdict(self) -> Verdict:
        """The current verdict on every node that has been seen."""
        if self._gate.verdict is None:
            raise ScreeningError("there is no verdict yet; run the strategy, or call its `screen`")
        return self._gate.verdict

    def __repr__(self) -> str:
        return f"Screened({self.strategy!r}, method={self._gate.method.name!r})"

    def _training_weight(self, node: str) -> int | None:
        """Return what stands in for the node's own count of examples, if anything does."""
        plain = self._gate.report_only or self._gate.policy.weighting == "examples"
        return None if plain else self._gate.weights[node]

    def _announce_checkpoint(self) -> None:
        if self._resumed:
            log(INFO, "Resuming after round %d from %s", self._resumed, self._checkpoint.folder)
        if not all(type(layer) in self._stateless for layer in layers(self.strategy)):
            name = type(self.strategy).__name__
            log(
                WARNING,
                "Checkpoints hold the model, but not %s's own state, such as momentum",
                name,
            )


def split_options(options: dict[str, Any], inner: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options that `inner`'s constructor takes, and the rest."""
    names = inspect.signature(inner).parameters
    return (
        {name: value for name, value in options.items() if name in names},
        {name: value for name, value in options.items() if name not in names},
    )
