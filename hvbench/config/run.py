"""Everything that defines a run. It is checked before any work starts."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hvbench.config.models import DIGIT_SIDE, ModelConfig, SmallCnnConfig, TransformerConfig
from hvbench.config.networks import NetworkConfig
from hvbench.config.optimizers import OptimizerConfig
from hvbench.config.schedules import ScheduleConfig
from hvbench.config.section import Section
from hvbench.config.target import TargetConfig
from hvbench.errors import UserError

SentenceLength = Annotated[int, Field(ge=3, le=4096)]


def _one_separator(text: str) -> str:
    if not re.fullmatch(r'[^\w"\r\n.+-]', text):
        raise ValueError("it must be one character that no number has, such as a comma, a semicolon or a tab")
    return text


class DataConfig(Section):
    path: str | None = None
    """A folder or a file. Unset trains on synthetic data."""
    source_language: str = "en"
    """The ending of the source files, as in train.en."""
    target_language: str = "de"
    """The ending of the target files."""
    train: str | None = None
    """Which files are the training split, where several could be: their name, with or without the ending."""
    validation: str | None = None
    """The same for the validation split."""
    test: str | None = None
    """The same for the test split."""
    hold_out: bool = True
    """Take a validation split out of the training data when there is none, and a test split when there is neither."""
    hold_out_one_in: Annotated[int, Field(ge=3)] = 12
    """Of images, a split that is held out takes one in this many. A twelfth gives MNIST its customary 5,000."""
    max_length: SentenceLength = 56
    """Training sentences are cut to this many tokens, start and end marks included."""
    synthetic_length: Annotated[int, Field(ge=2, le=4096)] = 28
    """Mean tokens per sentence of synthetic text."""
    shuffle: bool = True
    """Take the training examples in a new order each epoch. Otherwise they come as they are in the file."""
    train_file: str | None = None
    """For Bolt's networks: the training file, under `path` unless it is absolute. Unset, the names in `path` decide."""
    test_file: str | None = None
    """The same for the test file."""
    other_folders: list[str] = []
    """Where else those two are looked for."""
    delimiter: Annotated[str, AfterValidator(_one_separator)] = ","
    """Between the fields of a csv file."""
    hexadecimal_ids: bool | None = None
    """Of a click log. Unset, they are if the training file's first lines have an id with a letter."""
    log_counts: bool | None = None
    """Take log(1 + x) of a click log's dense values. Unset does so with hexadecimal ids, as raw Criteo needs."""


class BatchConfig(Section):
    size: PositiveInt | None = None
    """Examples per rank in one forward pass."""
    tokens: PositiveInt | None = None
    """Target tokens per rank in one forward pass, for text. Setting one of the two unsets the other."""
    accumulation: PositiveInt = 1
    """Forward passes per step. Gradients are exchanged once per step."""
    cpu_pass_tokens: PositiveInt | None = 4096
    """On CPUs, a larger batch is computed in passes of about this many target tokens or images, to save memory."""

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if (self.size is None) == (self.tokens is None):
            raise ValueError("set either batch.size or batch.tokens")
        return self

    @property
    def unit(self) -> str:
        return "examples" if self.size else "target tokens"

    def global_amount(self, ranks: int) -> int:
        """The batch of one step over all ranks, in `unit`."""
        per_pass = self.size or self.tokens or 0
        return per_pass * self.accumulation * ranks


class ExchangeConfig(Section):
    mode: Literal["wait_free", "vanilla"] = "wait_free"
    """Exchange the gradients during the backward pass, or after it."""
    compression: Literal["none", "fp16", "power_sgd"] | None = None
    """`fp16` halves the bytes and rounds the gradients. `power_sgd` sends an approximation of each matrix."""
    power_sgd_rank: Annotated[int, Field(ge=1, le=256)] = 16
    """The rank of those approximations. A higher one sends more, and is closer to the gradient."""
    factors: bool = True
    """Send a matrix's gradient as the two factors whose product it is, wherever that is cheaper."""
    every_steps: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    """Above 1, each rank trains by itself, and after this many steps the ranks exchange how far they have moved."""
    outer_learning_rate: PositiveFloat = 0.7
    """With `every_steps`, the factor on the ranks' mean move."""
    outer_momentum: Annotated[float, Field(ge=0, lt=1)] = 0.3
    """With `every_steps`, Nesterov's momentum over those moves."""
    embedding_gain: bool = True
    """With `every_steps`, an embedding's row moves by up to the sum of the ranks' moves, where these are unrelated."""
    buckets: Annotated[int, Field(ge=1, le=256)] | None = None
    """The gradients travel in about this many parts. Unset is up to 12, of 2 MB or more."""

    @model_validator(mode="after")
    def _one_way_to_send_less(self) -> Self:
        if self.every_steps > 1 and self.compression == "power_sgd":
            raise ValueError("exchange.every_steps cannot be combined with exchange.compression = power_sgd")
        return self

    @property
    def is_exact(self) -> bool:
        """Whether each update is that of one rank with the whole batch, but for rounding."""
        return self.every_steps == 1 and self.compression != "power_sgd"

    @property
    def sends_gradients_in_fp16(self) -> bool:
        """Under local steps no gradients travel, and it is the ranks' moves that are rounded."""
        return self.compression == "fp16" and self.every_steps == 1


class LossScaleConfig(Section):
    initial: Annotated[float, Field(ge=1)] = 16384.0
    """The first loss scale under float16 or fp16 compression. An overflow halves it and skips the update."""
    growth_steps: PositiveInt = 2000
    """The scale doubles, up to `initial`, after this many steps without overflow."""


class EvalConfig(Section):
    every_steps: PositiveInt = 1000
    """Steps between validations in mode `train_eval`."""
    every_epoch: bool = False
    """Evaluate after each epoch instead."""
    max_test_batches: PositiveInt | None = None
    """Before the end, score only this many times `batch_size` examples of the test split."""
    batch_size: PositiveInt = 32
    """Examples per rank in one evaluation pass."""
    max_length: SentenceLength = 256
    """Sentences are cut to this many tokens for evaluation and translation."""
    bleu: Literal["final", "always", "never"] = "final"
    """When to translate and score with sacreBLEU: at the end, at every validation too, or not at all."""
    test: Literal["final", "always"] = "final"
    """When to score the test split: at the end, or at every validation too."""
    beam_size: Annotated[int, Field(ge=1, le=128)] = 4
    """Hypotheses kept per sentence."""
    length_penalty: Annotated[NonNegativeFloat, Field(le=10)] = 0.6
    """A hypothesis's log-probability is divided by ((5 + length) / 6) to this power."""
    extra_length: NonNegativeInt = 50
    """A translation has at most this many tokens more than its source."""


class CheckpointConfig(Section):
    every_steps: PositiveInt = 1000
    """Steps between checkpoints. A run also ends with one."""
    background: bool = True
    """Go on training while a checkpoint is written."""
    only_on_stop: bool = False
    """Save only when the run is stopped before its end, so that it can be resumed."""
    keep: PositiveInt = 5
    """Newest checkpoints kept."""
    keep_best: NonNegativeInt = 5
    """Checkpoints kept for their validation loss."""


class MonitorConfig(Section):
    enabled: bool = True
    """Sample each host. Steps are recorded either way."""
    period_s: Annotated[float, Field(ge=0.01, le=3600)] = 0.25
    """Time between samples."""


class FaultConfig(Section):
    silent_s: Annotated[float, Field(ge=5)] = 120.0
    """End the job when a rank has not been heard for this long."""
    stall_s: Annotated[float, Field(ge=5)] = 900.0
    """End the job when no rank has made progress for this long."""


class TrackingConfig(Section):
    mlflow: bool | None = None
    """Send the run to MLflow while it trains. Unset does so if it has a `run_name`."""
    job: str | None = None
    """Its experiment in MLflow; unset is the name of the preset or file."""
    run_name: str | None = None
    """Its name in MLflow; unset is that of the run directory."""
    tensorboard: bool = False
    """Write event files into the run's folder `tensorboard` while it trains."""
    wait_s: NonNegativeFloat = 60.0
    """How long `train` waits at its end for the rest to be sent."""

    @property
    def uses_mlflow(self) -> bool:
        return self.run_name is not None if self.mlflow is None else self.mlflow


class MachineConfig(Section):
    """What each rank must know before the ranks can talk. A resumed run does not inherit it."""

    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` takes one GPU per rank where TensorFlow sees any."""
    threads: PositiveInt | None = None
    """Compute threads per rank; unset divides the host's cores among its ranks."""
    profile_steps: Annotated[int, Field(ge=1, le=100)] | None = None
    """Record Horovod's timeline and TensorFlow's profile over this many last steps. It slows all steps down."""


class RunConfig(MachineConfig):
    steps: PositiveInt
    """The step to end at. No schedule depends on it, so a run can be extended."""
    epochs: PositiveInt | None = None
    """End after this many passes over the training data, in place of `steps`. Setting one unsets the other."""
    seed: Annotated[int, Field(ge=0, lt=1 << 31)] = 1
    """Decides the first weights, the order of the data and dropout."""
    mode: Literal["train", "train_eval"] = "train"
    """`train_eval` also validates along the way and scores the test split at the end."""
    benchmark: bool = False
    """Skip evaluation and saving."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Arithmetic of the forward and backward pass; weights stay float32. `auto` takes the fastest."""
    kernels: Literal["auto", "compiled", "xla", "stock"] = "auto"
    """`auto` is `compiled` on CPUs and `xla` on GPUs; `stock` is TensorFlow's ops as they are."""
    log_every_s: PositiveFloat = 10.0
    """Time between progress lines when the output is not a terminal."""
    model: ModelConfig
    batch: BatchConfig
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    data: DataConfig = DataConfig()
    exchange: ExchangeConfig = ExchangeConfig()
    loss_scale: LossScaleConfig = LossScaleConfig()
    eval: EvalConfig = EvalConfig()
    target: TargetConfig = TargetConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    monitor: MonitorConfig = MonitorConfig()
    faults: FaultConfig = FaultConfig()
    tracking: TrackingConfig = TrackingConfig()

    @model_validator(mode="before")
    @classmethod
    def _epochs_stand_for_steps(cls, values: Any) -> Any:
        """Gives `steps` a placeholder under `epochs`, until the data is opened and its size tells the steps."""
        if isinstance(values, dict) and values.get("epochs"):
            return {"steps": 1} | values
        return values

    @model_validator(mode="before")
    @classmethod
    def _schedule_follows_model_width(cls, values: Any) -> Any:
        match values:
            case {"schedule": {"name": "transformer_policy"} as schedule, "model": {"name": "transformer"} as model}:
                width = model.get("d_model", TransformerConfig.model_fields["d_model"].default)
                return values | {"schedule": {"d_model": width} | schedule}
        return values

    @model_validator(mode="after")
    def _tokens_need_text(self) -> Self:
        if self.batch.tokens and not self.is_text:
            raise ValueError(f"batch.tokens is for text; set batch.size for {self.model.name}")
        if self.batch.tokens and self.epochs:
            raise ValueError("epochs needs batch.size; with batch.tokens, give steps")
        return self

    @model_validator(mode="after")
    def _digits_fit_the_model(self) -> Self:
        if self.data.path and isinstance(self.model, SmallCnnConfig) and self.model.side != DIGIT_SIDE:
            raise ValueError(
                f"model.side is {self.model.side}, but digits have {DIGIT_SIDE}. Train small-cnn-mnist on them"
            )
        return self

    @model_validator(mode="after")
    def _sparse_kernels_can_run(self) -> Self:
        if not isinstance(self.model, NetworkConfig):
            return self
        if (
            self.precision not in ("auto", "float32")
            or self.kernels not in ("auto", "compiled")
            or self.device == "gpu"
        ):
            raise ValueError(f"{self.model.name} runs on CPUs, in float32, with the compiled kernels")
        if self.optimizer.name == "submission":
            raise ValueError(f"a submission cannot train {self.model.name}")
        return self

    @model_validator(mode="after")
    def _exchange_fits_the_training(self) -> Self:
        if self.exchange.is_exact:
            return self
        takes_local_steps = self.exchange.every_steps > 1
        setting = "exchange.every_steps" if takes_local_steps else "exchange.compression = power_sgd"
        rule = self.optimizer.name
        if isinstance(self.model, NetworkConfig):
            raise ValueError(f"{setting} is for dense models, and {self.model.name} is a sparse network")
        if rule == "submission":
            raise ValueError(f"{setting} does not work with a submission, which is promised the true gradients")
        if rule == "sam" and not takes_local_steps:
            raise ValueError(f"{setting} does not work with sam: its two gradients would feed back each other's errors")
        if rule == "schedule_free_adamw" and takes_local_steps:
            raise ValueError(f"{setting} does not work with {rule}, whose average an outer update would pass over")
        return self

    @model_validator(mode="after")
    def _target_can_be_scored(self) -> Self:
        target = self.target
        if target.metric == "bleu" and not (self.is_text and self.eval.bleu == "always"):
            raise ValueError('a target in BLEU needs a model of text, and eval.bleu = "always"')
        if target.metric == "accuracy" and max(target.validation or 0, target.test or 0) > 1:
            raise ValueError("accuracy runs from 0 to 1, so write a target of 97% as 0.97")
        return self

    @property
    def fixed_steps(self) -> int:
        """The steps, for what must be planned before the data is opened. A config that counts epochs is refused."""
        if self.epochs:
            raise UserError("This workload counts epochs, whose steps only its data can tell. Set steps.")
        return self.steps

    @property
    def is_text(self) -> bool:
        return isinstance(self.model, TransformerConfig)

    @property
    def evaluates(self) -> bool:
        return self.mode == "train_eval" and not self.benchmark

    def saves(self, stopped: bool = False) -> bool:
        """Whether the run writes checkpoints. `stopped` asks about a run that is stopped before its end."""
        return not self.benchmark and (stopped or not self.checkpoint.only_on_stop)
