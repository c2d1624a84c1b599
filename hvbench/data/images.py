"""The images that a model trains on."""

from hvbench.config.models import ImageModelConfig, ResNetConfig
from hvbench.config.run import DataConfig
from hvbench.data.cifar import load_cifar
from hvbench.data.digits import load_digits, synthetic_digits
from hvbench.data.splits import Dataset
from hvbench.rundir.manifest import DataFacts


def open_images(model: ImageModelConfig, config: DataConfig, resumed: DataFacts | None = None) -> Dataset:
    if config.path is None:
        return synthetic_digits(model.side, model.pixel_shape)
    if isinstance(model, ResNetConfig):
        return load_cifar(config, resumed)
    return load_digits(config, resumed)
