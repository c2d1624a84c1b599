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
_DLRM_SECTIONS = ("embedding_layer", "bottom_mlp_layers", "top_mlp_layers")
_BOLT_SECTIONS = ("dataset", "params", "layers", *_DLRM_SECTIONS)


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
    "layers": Layer,
    "bottom_mlp_layers": Layer,
    "top_mlp_layers": Layer,
}


def is_bolt(document: dict[str, Any]) -> bool:
    """Whether a config file has one of Bolt's sections, and neither of the keys that mark one of ours."""
    if "model" in document or "extends" in document:
        return False
    return any(name in document for name in _BOLT_SECTIONS)


def bolt_settings(document: dict[str, Any], path: Path, prefixes: list[str]) -> dict[str, Any]:
    """The flat settings that the Bolt config at `path` means. `prefixes` are further folders that may hold the data."""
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
    has_dlrm_sections = bool(config.embedding_layer or config.bottom_mlp_layers or config.top_mlp_layers)
    if config.layers and has_dlrm_sections:
        raise ValueError("[[layers]] makes a fully connected network, so it cannot have DLRM's sections too")
    if config.layers:
        return _fully_connected(config)
    if has_dlrm_sections:
        return _dlrm(config)
    raise ValueError("it has no network. Add [[layers]], or [[bottom_mlp_layers]] and [[top_mlp_layers]]")


def _fields_of_every_network(config: _Config) -> dict[str, Any]:
    params = config.params
    test_metrics = list(params.test_metrics)
    if (params.use_auc or config.dataset.use_auc) and "auc" not in test_metrics:
        test_metrics.append("auc")
    return {
        "train_metrics": params.train_metrics,
        "rehash": params.rehash,
        "rebuild": params.rebuild,
        "sparse_inference_epoch": params.sparse_inference_epoch,
        "loss": params.loss_fn,
        "test_metrics": test_metrics,
    }


def _fully_connected(config: _Config) -> FullyConnectedConfig:
    dataset = config.dataset
    if dataset.format not in ("svm", "csv") or dataset.input_dim is None:
        raise ValueError('with [[layers]], [dataset] needs input_dim, and format = "svm" or "csv"')
    fields = {
        "name": "fully_connected",
        "layers": config.layers,
        "input_dim": dataset.input_dim,
        "format": dataset.format,
    }
    return FullyConnectedConfig.model_validate(_fields_of_every_network(config) | fields)


def _dlrm(config: _Config) -> DlrmConfig:
    dataset = config.dataset
    dense_features = dataset.dense_features or dataset.input_dim
    needed = {
        "embedding_layer": config.embedding_layer,
        "bottom_mlp_layers": config.bottom_mlp_layers,
        "top_mlp_layers": config.top_mlp_layers,
        "dataset.dense_features": dense_features,
        "dataset.categorical_features": dataset.categorical_features,
    }
    lacking = [name for name, value in needed.items() if not value]
    if lacking:
        raise ValueError(f"DLRM needs {' and '.join(lacking)} too")
    if dataset.format not in (None, "click"):
        raise ValueError(f'DLRM reads format = "click", not "{dataset.format}"')
    assert config.embedding_layer
    fields = {
        "name": "dlrm",
        "layers": config.top_mlp_layers,
        "bottom_layers": config.bottom_mlp_layers,
        "input_dim": dense_features,
        "categorical_features": dataset.categorical_features,
    }
    return DlrmConfig.model_validate(_fields_of_every_network(config) | fields | config.embedding_layer.model_dump())


def _describe(problem: dict[str, Any]) -> str:
    """One of pydantic's errors as a sentence in Bolt's keys."""
    location = problem["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    match problem["type"]:
        case "extra_forbidden":
            section = location[0] if len(location) > 1 else ""
            return f"unknown key {key}. {_hint_for_unknown_key(location[-1], section)}"
        case "missing":
            return f"{key} is missing."
        case "value_error":
            return sentence(f"{key}: {problem['ctx']['error']}".removeprefix(": "))
    return f"{key} = {str(problem['input'])[:80]}: {problem['msg']}."


def _hint_for_unknown_key(name: str, section: str) -> str:
    for home, kind in _SECTIONS.items():
        if name in kind.model_fields:
            return f"It belongs in {home or 'the top of the file'}."
    known = _SECTIONS[section].model_fields
    return suggestion(name, known) or f"The keys there: {', '.join(known)}."


def flat_parameters(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A Bolt config's values under the names that Bolt gives them in MLflow: SECTION_KEY, or SECTION_INDEX_KEY."""
    for section, content in document.items():
        if isinstance(content, dict):
            yield from ((f"{section}_{key}", value) for key, value in content.items())
        elif isinstance(content, list):
            for number, table in enumerate(content):
                yield from ((f"{section}_{number}_{key}", value) for key, value in table.items())
