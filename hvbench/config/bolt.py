"""A config of ThirdAI's Bolt benchmarks as our settings. Mistakes are named in its own keys."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, model_validator

from hvbench.config.networks import DlrmConfig, FullyConnectedConfig, Layer, Layers, Loss, Metric, Width
from hvbench.config.section import Section, sentence, suggestion
from hvbench.errors import UserError

PATHS_FILE = "dataset_paths.toml"
_ADAM_EPSILON = 1e-7
_OWN_SECTIONS = ("dataset", "params", "layers", "embedding_layer", "bottom_mlp_layers", "top_mlp_layers")


class _Dataset(Section):
    train_data: str
    test_data: str
    format: Annotated[Literal["svm", "csv", "click"] | None, BeforeValidator(lambda name: str(name).lower())] = None
    input_dim: Width | None = None
    max_test_batches: PositiveInt | None = None
    delimeter: str | None = None
    delimiter: str | None = None
    dense_features: Width | None = None
    categorical_features: PositiveInt | None = None
    use_auc: bool = False

    @model_validator(mode="after")
    def _one_delimiter(self) -> Self:
        if self.delimeter and self.delimiter and self.delimeter != self.delimiter:
            raise ValueError("delimeter and delimiter are one key, but they differ. Keep one of them")
        return self


class _Params(Section):
    loss_fn: Loss
    train_metrics: list[Metric] = []
    test_metrics: list[Metric] = []
    learning_rate: PositiveFloat
    epochs: PositiveInt
    batch_size: PositiveInt
    rehash: NonNegativeInt = 0
    rebuild: NonNegativeInt = 0
    sparse_inference_epoch: NonNegativeInt | None = None
    use_auc: bool = False


class _Embedding(Section):
    num_embedding_lookups: PositiveInt
    lookup_size: PositiveInt
    log_embedding_block_size: PositiveInt


class _Config(Section):
    job: str | None = None
    dataset: _Dataset
    params: _Params
    layers: Layers | None = None
    embedding_layer: _Embedding | None = None
    bottom_mlp_layers: Layers | None = None
    top_mlp_layers: Layers | None = None


_SECTIONS: dict[str, type[Section]] = {
    "": _Config,
    "dataset": _Dataset,
    "params": _Params,
    "embedding_layer": _Embedding,
}
_SECTIONS |= dict.fromkeys(("layers", "bottom_mlp_layers", "top_mlp_layers"), Layer)


def is_bolt(document: dict[str, Any]) -> bool:
    return any(name in document for name in _OWN_SECTIONS) and not {"model", "extends"} & document.keys()


def bolt_settings(document: dict[str, Any], path: Path, prefixes: list[str]) -> dict[str, Any]:
    """`prefixes` are further folders that may hold the data."""
    try:
        config = _Config.model_validate(document)
        model = _model(config)
    except ValidationError as error:
        # A misspelt key is also a missing one.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UserError(f"{path}: {_describe(dict(problems[0]))}") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None
    dataset = config.dataset
    params = config.params
    folder = str(path.resolve().parent)
    return {f"model.{key}": value for key, value in model.model_dump().items()} | {
        "epochs": params.epochs,
        "mode": "train_eval",
        "device": "cpu",
        "batch.size": params.batch_size,
        "optimizer.name": "lazy_adam",
        "optimizer.epsilon": _ADAM_EPSILON,
        "schedule.name": "constant",
        "schedule.learning_rate": params.learning_rate,
        "data.path": folder,
        "data.other_folders": [folder, *prefixes],
        "data.train_file": dataset.train_data,
        "data.test_file": dataset.test_data,
        "data.delimiter": dataset.delimeter or dataset.delimiter or ",",
        "data.shuffle": False,
        "eval.every_epoch": True,
        "eval.test": "always",
        "eval.batch_size": params.batch_size,
        "eval.max_test_batches": dataset.max_test_batches,
        "tracking.job": config.job,
    }


def _model(config: _Config) -> FullyConnectedConfig | DlrmConfig:
    dataset = config.dataset
    params = config.params
    shared = params.model_dump(include={"train_metrics", "rehash", "rebuild", "sparse_inference_epoch"})
    with_auc = (params.use_auc or dataset.use_auc) and "auc" not in params.test_metrics
    shared |= {"loss": params.loss_fn, "test_metrics": params.test_metrics + ["auc"] * with_auc}
    dlrm = {name: getattr(config, name) for name in _OWN_SECTIONS[3:]}
    if config.layers:
        if any(dlrm.values()):
            raise ValueError("[[layers]] makes a fully connected network, so it cannot have DLRM's sections too")
        if dataset.format not in ("svm", "csv") or dataset.input_dim is None:
            raise ValueError('with [[layers]], [dataset] needs input_dim, and format = "svm" or "csv"')
        own = {"name": "fully_connected", "layers": config.layers, "input_dim": dataset.input_dim}
        return FullyConnectedConfig.model_validate(shared | own | {"format": dataset.format})
    if not any(dlrm.values()):
        raise ValueError("it has no network. Add [[layers]], or [[bottom_mlp_layers]] and [[top_mlp_layers]]")
    dense_features = dataset.dense_features or dataset.input_dim
    dlrm |= {"dataset.dense_features": dense_features, "dataset.categorical_features": dataset.categorical_features}
    lacking = [name for name, value in dlrm.items() if not value]
    if lacking:
        raise ValueError(f"DLRM needs {' and '.join(lacking)} too")
    if dataset.format not in (None, "click"):
        raise ValueError(f'DLRM reads format = "click", not "{dataset.format}"')
    assert config.embedding_layer
    own = {"name": "dlrm", "layers": config.top_mlp_layers, "bottom_layers": config.bottom_mlp_layers}
    own |= {"input_dim": dense_features, "categorical_features": dataset.categorical_features}
    return DlrmConfig.model_validate(shared | own | config.embedding_layer.model_dump())


def _describe(problem: dict[str, Any]) -> str:
    location = problem["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    match problem["type"]:
        case "extra_forbidden":
            name = location[-1]
            section = location[0] if len(location) > 1 else ""
            homes = [own or "the top of the file" for own, kind in _SECTIONS.items() if name in kind.model_fields]
            known = _SECTIONS[section].model_fields
            hint = f"It belongs in {homes[0]}." if homes else suggestion(name, known)
            return f"unknown key {key}. " + (hint or f"The keys there: {', '.join(known)}.")
        case "missing":
            return f"{key} is missing."
        case "value_error":
            return sentence(f"{key}: {problem['ctx']['error']}".removeprefix(": "))
    return f"{key} = {str(problem['input'])[:80]}: {problem['msg']}."


def flat_parameters(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """As Bolt names them in MLflow: SECTION_KEY, or SECTION_INDEX_KEY."""
    for section, content in document.items():
        if isinstance(content, dict):
            yield from ((f"{section}_{key}", value) for key, value in content.items())
        elif isinstance(content, list):
            for number, table in enumerate(content):
                yield from ((f"{section}_{number}_{key}", value) for key, value in table.items())
