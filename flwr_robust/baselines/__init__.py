"""The defences that screening is compared with. Each wraps a Flower strategy, FedAvg by default.

Flower's own `FedMedian` and `FedTrimmedAvg` complete the set.
"""

from flwr_robust.baselines.alignins import AlignIns
from flwr_robust.baselines.bucketing import Bucketing
from flwr_robust.baselines.flame import Flame
from flwr_robust.baselines.geometric_median import GeometricMedian
from flwr_robust.baselines.iterative_filtering import IterativeFiltering
from flwr_robust.baselines.krum import Krum, MultiKrum
from flwr_robust.baselines.lfighter import LFighter
from flwr_robust.baselines.robust_learning_rate import RobustLearningRate
from flwr_robust.baselines.symmetric_cross_entropy import (
    SymmetricCrossEntropy,
    symmetric_cross_entropy,
)

__all__ = [
    "AlignIns",
    "Bucketing",
    "Flame",
    "GeometricMedian",
    "IterativeFiltering",
    "Krum",
    "LFighter",
    "MultiKrum",
    "RobustLearningRate",
    "SymmetricCrossEntropy",
    "symmetric_cross_entropy",
]
