"""The strategies for Flower's Message API."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from logging import INFO
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower

from flwr_robust.errors import SettingsError
from flwr_robust.server.inner import options_for, routed
from flwr_robust.server.options import Reused, ScreeningOptions
from flwr_robust.server.rounds import STEPS, Rounds, note_metrics, recall_metrics
from flwr_robust.server.transport import GridTransport
from flwr_robust.server.updates import QuickFedAvg, view
from flwr_robust.server.views import FilteredGrid
from flwr_robust.verdict import Verdict


@dataclass(eq=False, repr=False)
class Screened(Rounds, ScreeningOptions):
    """Screens the nodes before the first round, and lets `strategy` train on the trusted ones.

    The options are read once, and their names are taken: a subclass must not use them for its own.

    Args:
        strategy: Any strategy of `flwr.serverapp.strategy`. It sees only the trusted nodes.
        method: `"linear"`, `"neural"` or `"paper"`, or one of those classes with its options.
        weighting: `"examples"` leaves Flower's counts alone, `"capped"` counts the examples that a
            node showed up to twice the median, and `"equal"` ignores them.
        seed: Fixes screening's randomness, and which nodes each round samples. By default
            screening draws one and records it, and sampling is left to Flower.
        expected_nodes: How many nodes to wait for. By default, until five are there and no
            more are joining. A federation of three or four needs it.
        wait: Seconds to wait for nodes to connect.
        timeout: Seconds to wait for the replies of one screening round.
        rescreen_every: Screens everyone again after this many training rounds.
        report_only: Reaches and logs the verdict, but lets every node train.
        evaluate_all: Lets nodes that do not train take part in evaluation.
        allow_cleaning: Keeps a node that offers to set its poison aside, if the rest passes.
        screen_epsilon: Makes each screening differentially private, at this epsilon.
        screen_delta: The delta that goes with `screen_epsilon`.
        schema: For private screening, what is already known of the data.
        trust: Ids of nodes that train whatever screening finds.
        exclude: Ids or names of nodes that never train.
        verdict: A verdict, or its file, to reuse. Nodes that it lacks are screened.
        checkpoint: A folder for the verdict and the progress, from which a restart resumes.
        out: A folder for the verdict, its history and its report, or False to save none. By
            default it is the checkpoint's, or else a new one in `~/.flwr-robust/runs`.
        notify: Tells each node its own outcome, in its log.
        watch: Judges a node again when its data change, before its update counts.
        on_event: Is called with each new entry of the history, such as a removal.

    Raises:
        SettingsError: The strategy is of the legacy API, or the options cannot work together.

    Example:
        Of five simulated nodes, the first has its two labels swapped.

        >>> import numpy as np
        >>> from flwr.clientapp import ClientApp
        >>> from flwr.serverapp.strategy import FedAdam
        >>> from flwr_robust import Screened, screenable
        >>> from flwr_robust.harness.engines import LocalGrid
        >>> def load(context):
        ...     site, y = context.node_config["partition-id"], np.arange(200) % 2
        ...     x = np.random.default_rng(site).normal(3 * y[:, None], size=(200, 4))
        ...     return x, 1 - y if site == 0 else y
        >>> grid = LocalGrid(screenable(ClientApp(), data=load), num_nodes=5)
        >>> strategy = Screened(FedAdam(), expected_nodes=5, out=False)
        >>> [client.name for client in strategy.screen(grid).clients if not client.trusted]
        ['0']
    """

    strategy: flower.Strategy

    def screen(self, grid: Grid) -> Verdict:
        """Screen now, and return the verdict. Otherwise the first training round does it.

        Args:
            grid: The ServerApp's Grid.

        Raises:
            ScreeningError: Too few nodes connected or answered.
        """
        return self._screener.update(GridTransport(grid), 1, everyone=True)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
        **more: Any,
    ) -> flower.Result:
        """Screen and then train, as Flower's `Strategy.start` does. A checkpoint is resumed.

        Args:
            grid: The ServerApp's Grid.
            initial_arrays: The model to start from.
            num_rounds: Training rounds in all, with those that the checkpoint holds.
            timeout: Seconds to wait for the replies of a training or an evaluation round.
            train_config: Is sent with each training message.
            evaluate_config: Is sent with each evaluation message.
            evaluate_fn: Evaluates the model on the server, given the round and the arrays.
            **more: Options for the inner strategy's own `start`, which then runs the rounds.

        Returns:
            The final model, and each round's metrics with screening's counts among them.

        Raises:
            ScreeningError: Too few nodes were screened or trusted, or no round aggregated.
            SettingsError: The checkpoint holds another model, or more rounds than `num_rounds`.
        """
        self._outermost = True
        if self._progress.resumed:
            self._progress.state.check_fits(
                {key: view(a.data) for key, a in initial_arrays.items()}
            )
        if self._progress.resumed > num_rounds:
            raise SettingsError(
                f"the checkpoint is already at round {self._progress.resumed}; raise num_rounds, "
                "or use an empty checkpoint folder"
            )

        def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord | None:
            if self._progress.has_evaluated(server_round):
                return recall_metrics(self._progress.state.central, server_round)
            metrics = evaluate_fn(server_round, arrays) if evaluate_fn else None
            return note_metrics(self._progress.state.central, server_round, metrics)

        options: dict[str, Any] = {
            "initial_arrays": initial_arrays,
            "num_rounds": num_rounds,
            "timeout": timeout,
            "train_config": train_config,
            "evaluate_config": evaluate_config,
            "evaluate_fn": evaluate if evaluate_fn else None,
        }
        if type(inner := self.strategy).start is flower.Strategy.start:
            result = super().start(grid, **options, **more)
        else:
            self._screen_if_due(GridTransport(grid), self._progress.resumed + 1)
            # Its signature may be shorter than Flower's, so leave out defaults that it lacks.
            usual = inspect.signature(Screened.start).parameters
            taken = inspect.signature(inner.start).parameters
            given = {k: v for k, v in options.items() if k in taken or v != usual[k].default}
            with routed(inner, self, STEPS):
                result = inner.start(FilteredGrid(grid, self._screener.may_train), **given, **more)
        self._register.archive.point_out()
        return result

    def summary(self) -> None:
        """Log the method, and the inner strategy's summary."""
        log(INFO, "\t├──> Screening: %s", self._screener.method)
        self.strategy.summary()


@dataclass(kw_only=True, eq=False, repr=False)
class RobustFedAvg(Screened):
    """FedAvg over the nodes that pass screening.

    It takes every option of `Screened`, and these of Flower's `FedAvg`.

    Args:
        fraction_train: The share of the nodes that each round trains.
        fraction_evaluate: The share of the nodes that each round evaluates.
        min_train_nodes: The fewest nodes that a round trains.
        min_evaluate_nodes: The fewest nodes that a round evaluates.
        min_available_nodes: How many trusted nodes must be online for a round to begin.
        weighted_by_key: The metric by which replies are weighted.
        arrayrecord_key: The name of the model's record in a message.
        configrecord_key: The name of the config's record in a message.
        train_metrics_aggr_fn: Aggregates training metrics, given the replies' contents and
            `weighted_by_key`. By default it is their weighted mean.
        evaluate_metrics_aggr_fn: The same for evaluation metrics.

    Example:
        >>> from flwr_robust import RobustFedAvg
        >>> strategy = RobustFedAvg(fraction_train=0.2, expected_nodes=50, exclude=["site-7"])
        >>> strategy.strategy.fraction_train
        0.2
    """

    strategy: flower.Strategy = field(init=False)
    fraction_train: float = 1.0
    fraction_evaluate: float = 1.0
    min_train_nodes: int = 2
    min_evaluate_nodes: int = 2
    min_available_nodes: int = 2
    weighted_by_key: str = "num-examples"
    arrayrecord_key: str = "arrays"
    configrecord_key: str = "config"
    train_metrics_aggr_fn: Callable[[list[RecordDict], str], MetricRecord] | None = None
    evaluate_metrics_aggr_fn: Callable[[list[RecordDict], str], MetricRecord] | None = None

    def __post_init__(self, verdict: Reused) -> None:
        self.strategy = QuickFedAvg(**options_for(flower.FedAvg, self))
        super().__post_init__(verdict)
