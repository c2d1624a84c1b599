"""The images that a model trains on."""

from hvbench.config.models import ImageModelConfig, ResNetConfig
from hvbench.config.run import DataConfig
from hvbench.data.cifar import load_cifar
from hvbench.data.digits import load_digits, synthetic_digits
from hvbench.data.splits import Dataset


def open_images(model: ImageModelConfig, config: DataConfig) -> Dataset:
    if config.path is None:
        return synthetic_digits(model.side, model.pixel_shape)
    return load_cifar(config) if isinstance(model, ResNetConfig) else load_digits(config)
