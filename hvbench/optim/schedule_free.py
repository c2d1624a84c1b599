"""Schedule-Free AdamW. `result` is the average x, the slot `lead` is z - x, and the model holds y between them."""

import tensorflow as tf

from hvbench.config.optimizers import ScheduleFreeAdamWConfig
from hvbench.optim.base import Gradients, UpdateRule


class ScheduleFreeAdamW(UpdateRule[ScheduleFreeAdamWConfig]):
    def _make_state(self) -> None:
        self._add_slots("lead", "v")
        self.state["largest_rate"] = tf.Variable(0.0, dtype=tf.float64)
        self.state["total_weight"] = tf.Variable(0.0, dtype=tf.float64)
        self.result = {name: tf.Variable(weight) for name, weight in self.weights.items()}

    def apply(self, gradients: Gradients, learning_rate: tf.Tensor) -> None:
        config = self.config
        state = self.state
        updates = self._count_update()
        largest = state["largest_rate"].assign(tf.maximum(state["largest_rate"], tf.cast(learning_rate, tf.float64)))
        weight_in_average = tf.cast(updates, tf.float64) ** config.averaging_power * largest**2
        total_weight = state["total_weight"].assign_add(weight_in_average)
        share = tf.cast(tf.math.divide_no_nan(weight_in_average, total_weight), tf.float32)
        step_size = learning_rate * tf.sqrt(1 - config.beta2**updates)
        for name, average in self.result.items():
            square = self._move_mean(f"v/{name}", tf.square(gradients[name]), config.beta2)
            step = gradients[name] / (tf.sqrt(square) + config.epsilon) + config.weight_decay * average
            lead = state[f"lead/{name}"] - step_size * step
            average.assign_add(share * lead, read_value=False)
            state[f"lead/{name}"].assign((1 - share) * lead, read_value=False)
        self.use_training_weights()

    def use_result(self) -> None:
        for name, weight in self.weights.items():
            weight.assign(self.result[name], read_value=False)

    def use_training_weights(self) -> None:
        for name, weight in self.weights.items():
            weight.assign(self.result[name] + (1 - self.config.beta1) * self.state[f"lead/{name}"], read_value=False)
