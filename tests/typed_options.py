"""For mypy, not pytest. Strict mypy fails on an `ignore` that finds no error to ignore."""

from flwr.clientapp import ClientApp
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp.strategy import FedAvg

from flwr_robust import RobustFedAvg, Screened, Verdict, legacy, screenable


def accepted() -> list[Verdict]:
    return [
        Screened(FedAvg(), expected_nodes=5, verdict="verdict.json").verdict,
        RobustFedAvg(fraction_train=0.5, expected_nodes=5, verdict="verdict.json").verdict,
        legacy.Screened(LegacyFedAvg(), expected_nodes=5).verdict,
        legacy.RobustFedAvg(fraction_fit=0.5, expected_nodes=5).verdict,
    ]


def rejected() -> None:
    Screened(FedAvg(), expected_node=5)  # type: ignore[call-arg]
    Screened(LegacyFedAvg())  # type: ignore[arg-type]
    RobustFedAvg(fraction_fit=0.5)  # type: ignore[call-arg]
    RobustFedAvg(weighting="caped")  # type: ignore[arg-type]
    legacy.Screened(LegacyFedAvg(), expected_node=5)  # type: ignore[call-arg]
    legacy.RobustFedAvg(fraction_train=0.5)  # type: ignore[call-arg]
    screenable(ClientApp(), data=lambda context: (), cleans=True)  # type: ignore[call-arg]
