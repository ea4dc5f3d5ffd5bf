"""What to simulate, and where to run it."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from flwr_robust.errors import SettingsError
from flwr_robust.harness.datasets import DEFAULT_DATA_DIR
from flwr_robust.harness.federation import FederationSettings
from flwr_robust.options import Options


class Settings(FederationSettings):
    """Everything that fixes a simulation's result. Most are options of `flwr-robust simulate` too.

    A `dataset`, `attack`, `defense` or `model` of your own is named as `module:attribute`.

    Attributes:
        dataset: A built-in data set such as `digits` or `mnist`, a file, a folder or `hf:NAME`.
        clients: By default 250, as many as a small data set can fill, or one for each writer.
        samples: Samples for each client, by default 30. For data that come split, an upper limit.
        unequal: Draws the clients' sizes from a log-normal distribution around `samples`.
        gamma: Label skew. Each client's label mix is drawn from Dir(gamma p), where p is the data
            set's mix. None is IID.
        reuse: Lets clients share samples, if the data set is too small for the federation.
        attack: An attack's name, `none`, or several names joined by `+`.
        poisoned: The share of clients that are attacked.
        poison_rate: The share of an attacked client's samples that are changed.
        seed: Fixes the whole result.
        defense: A screening method, a baseline, `oracle`, `sample-oracle` or `none`.
        alpha: The share of poisoned clients that a defence allows for. `linear` needs none.
        defense_options: Keyword arguments for the defence, such as `{"steps": 8}` for `neural`.
        features: The name or folder of a pretrained model, through which screening sees the data.
        clean: Lets a client set its suspect samples aside, in place of being removed.
        screen_epsilon: Each client's privacy budget for screening.
        screen_delta: That budget's delta.
        bucket_size: Averages this many replies at a time before a baseline sees them.
        model: `mlp`, `cnn` or `vgg13`.
        width: The units in a hidden layer of `mlp`, or the channels in `vgg13`'s second block.
        depth: The hidden layers of `mlp`.
        rounds: Training rounds.
        fraction: The share of all clients drawn each round. Removed ones are not replaced.
        learning_rate: The initial rate. By default, one that suits the model and the defence.
        local_steps: Gradient steps that a client takes in a round.
        local_epochs: Passes over a client's samples in a round, in place of `local_steps`.
        batch_size: The most samples in a step.
        train_epsilon: Each client's privacy budget for all of training.
        task: For your own files, `classification` or `regression`. By default it is inferred.
        label_column: A table's column of targets.
        no_header: Says that tables have no header, so that columns are named 1, 2 and so on.
        text_column: The columns of text to train on.
        client_column: Splits one table into clients by this column.
        ignore_column: Columns to leave out.
        partitioner: Splits one data set with Flower Datasets, as in
            `dirichlet(num_partitions=20, alpha=0.5)`.
        encoding: The encoding of text files.
        decimal: `point` or `comma`, for files in which a number such as 1,234 is ambiguous.
        inputs: Must be None. Only the `screen` command takes it.

    Raises:
        SettingsError: If a name is unknown, or a value is out of range.

    Example:
        >>> from flwr_robust.harness import Settings
        >>> settings = Settings(attack="backdoor", poison_rate=0.3, defense="multi-krum")
        >>> settings.dataset, settings.rounds
        ('digits', 60)
    """

    defense: str = "linear"
    alpha: float = Field(default=0.2, gt=0)
    defense_options: dict[str, bool | int | float | str] = Field(default_factory=dict)
    features: str | None = Field(default=None, min_length=1)
    clean: bool = False
    screen_epsilon: float | None = Field(default=None, gt=0, le=1e6)
    screen_delta: float = Field(default=1e-5, gt=0, lt=1)
    bucket_size: int = Field(default=1, ge=1)
    model: str = "mlp"
    width: int = Field(default=128, ge=1, le=16_384)
    depth: int = Field(default=2, ge=0, le=100)
    rounds: int = Field(default=60, ge=1, le=1_000_000)
    fraction: float = Field(default=0.2, gt=0, le=1)
    learning_rate: float | None = Field(default=None, gt=0)
    local_steps: int = Field(default=1, ge=1, le=1_000_000)
    local_epochs: int | None = Field(default=None, ge=1, le=1_000)
    batch_size: int = Field(default=128, ge=1)
    train_epsilon: float | None = Field(default=None, gt=0, le=1e6)

    @field_validator("alpha")
    @classmethod
    def _leave_an_honest_majority(cls, alpha: float) -> float:
        if alpha >= 1 / 3:
            raise SettingsError(f"alpha must be below 1/3, not {alpha}. Try --alpha 0.3.")
        return alpha

    @model_validator(mode="after")
    def _count_steps_or_epochs(self) -> Self:
        if self.local_epochs and self.local_steps > 1:
            raise SettingsError("Give --local-epochs or --local-steps, not both.")
        if self.local_epochs and self.train_epsilon:
            raise SettingsError("--train-epsilon is spent by the step. Use --local-steps with it.")
        return self

    @property
    def drops_samples(self) -> bool:
        """Whether a client may train on only some of its samples."""
        return self.clean or self.defense == "sample-oracle"

    @model_serializer(mode="wrap")
    def _omit_unused(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Omit newer settings while they are unset, so that stored sweeps keep their digests."""
        values: dict[str, Any] = serialize(self)
        later = ("features", "clean", "task", "text_column", "local_epochs", "no_header")
        return {key: value for key, value in values.items() if value or key not in later}


class Runtime(Options):
    """Where a simulation finds its data and computes. It changes results only by rounding.

    Attributes:
        data_dir: The folder in which built-in data sets are kept, or to which they are downloaded.
        engine: `local` runs the clients in this process, and `ray` on Ray actors.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        ray_address: The cluster to join, as `HOST:PORT` or `auto`. By default Ray starts here.
        ray_cpus: Cores for each actor.
        ray_gpus: GPUs for each actor. By default 0.25 if the device is a GPU, and otherwise none.
        ray_actors: The number of actors. By default, as many as fit.

    Example:
        >>> from flwr_robust.harness import Runtime
        >>> Runtime(engine="ray", ray_actors=4).device
        'auto'
    """

    data_dir: Path = DEFAULT_DATA_DIR
    engine: Literal["local", "ray"] = "local"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ray_address: str | None = None
    ray_cpus: float = 1
    ray_gpus: float | None = None
    ray_actors: int | None = None

    @model_validator(mode="after")
    def _use_ray_options_with_ray(self) -> Self:
        if self.engine != "ray" and any(name.startswith("ray_") for name in self.model_fields_set):
            raise SettingsError("The --ray options need the Ray engine. Add --engine ray.")
        return self
