"""The graphs that follow the exchange: from the summed gradients to new weights."""

from typing import Any

import tensorflow as tf

from hvbench.config.run import RunConfig
from hvbench.kernels.factors import Factors
from hvbench.optim.base import UpdateRule
from hvbench.training.exchange.buckets import Bucket, Gradients, parted
from hvbench.training.graphs import traced

FactorsByWeight = dict[str, Factors]


class UpdateGraphs:
    """Each takes the buckets' sums. `ascend` and `update` also take the gradients that travelled as factors."""

    def __init__(
        self, config: RunConfig, rule: UpdateRule[Any], buckets: list[Bucket], factors: Any, scales_loss: bool
    ) -> None:
        """`factors` is the specification of those gradients."""
        self._rule = rule
        self._buckets = buckets
        self._clip_norm = config.optimizer.clip_norm
        self._scales_loss = scales_loss
        self._stage = rule.kernels.stage
        scalar = tf.TensorSpec([], tf.float32)
        sums = [tf.TensorSpec([bucket.size]) for bucket in buckets]
        self.update = traced(self._update_graph, sums, factors, scalar, scalar)
        self.ascend = traced(self._ascend_graph, sums, factors) if rule.takes_second_gradient else None
        self.unscaled = traced(self._unscaled_graph, sums, scalar) if config.optimizer.name == "submission" else None

    def _for_the_rule(self, sums: list[tf.Tensor], factors: FactorsByWeight) -> dict[str, Any]:
        """Each weight's gradient, as factors only if the rule takes them."""
        if self._rule.takes_factors:
            return parted(self._buckets, sums) | factors
        products = {name: self._rule.kernels.multiplied_out(gradient) for name, gradient in factors.items()}
        return parted(self._buckets, sums) | products

    def _scaled(self, sums: list[tf.Tensor], factors: FactorsByWeight, unscale: tf.Tensor, norm: tf.Tensor) -> Any:
        """The gradients without the loss scale, and clipped."""
        if not (self._clip_norm or self._scales_loss):
            return self._for_the_rule(sums, factors)
        scale = unscale
        if self._clip_norm:
            scale *= self._clip_norm / tf.maximum(norm, self._clip_norm)
        scaled_factors = {name: gradient.times(scale) for name, gradient in factors.items()}
        return self._for_the_rule([vector * scale for vector in sums], scaled_factors)

    def _ascend_graph(self, sums: list[tf.Tensor], factors: FactorsByWeight) -> tf.Tensor:
        def ascend(sums: list[tf.Tensor]) -> tf.Tensor:
            self._rule.ascend(self._for_the_rule(sums, _in_float32(factors)))
            return sums[0][0]

        return self._stage(ascend, sums)

    def _unscaled_graph(self, sums: list[tf.Tensor], unscale: tf.Tensor) -> tuple[Gradients, tf.Tensor]:
        def unscaled(sums: list[tf.Tensor], unscale: tf.Tensor) -> tuple[Gradients, tf.Tensor]:
            norm = tf.linalg.global_norm(sums) * unscale
            return self._scaled(sums, {}, unscale, norm), norm

        return self._stage(unscaled, sums, unscale)

    def _update_graph(
        self, sums: list[tf.Tensor], factors: FactorsByWeight, learning_rate: tf.Tensor, unscale: tf.Tensor
    ) -> tf.Tensor:
        """Two stages with the condition between them, so that XLA's update has no branch and can work in place."""
        factors = _in_float32(factors)

        def prepare(sums: list[tf.Tensor], unscale: tf.Tensor) -> tf.Tensor:
            self._rule.descend()
            return tf.linalg.global_norm(sums + [gradient.norm for gradient in factors.values()]) * unscale

        def apply(sums: list[tf.Tensor], unscale: tf.Tensor, norm: tf.Tensor, learning_rate: tf.Tensor) -> tf.Tensor:
            self._rule.apply(self._scaled(sums, factors, unscale, norm), learning_rate)
            return tf.identity(norm)

        norm = self._stage(prepare, sums, unscale)
        return tf.cond(
            tf.math.is_finite(norm), lambda: self._stage(apply, sums, unscale, norm, learning_rate), lambda: norm
        )


def _in_float32(factors: FactorsByWeight) -> FactorsByWeight:
    return {name: gradient.in_float32() for name, gradient in factors.items()}
