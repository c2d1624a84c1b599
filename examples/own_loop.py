"""A Horovod training loop of your own. The five lines marked `# hvbench` record it.

horovodrun -np 2 python examples/own_loop.py runs/mine
hvbench report runs/mine
"""

import sys

import horovod.tensorflow as hvd
import tensorflow as tf

import hvbench  # hvbench

hvd.init()
tf.config.threading.set_intra_op_parallelism_threads(1)
if gpus := tf.config.list_physical_devices("GPU"):
    tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")

# Made-up data: which of ten inputs is the largest?
inputs = tf.random.stateless_normal([12_800, 64], seed=[hvd.rank(), 0])
dataset = tf.data.Dataset.from_tensor_slices((inputs, tf.argmax(inputs[:, :10], axis=1))).batch(256).repeat(2)

tf.random.set_seed(0)
weights = [tf.Variable(tf.random.normal(shape) / shape[0] ** 0.5) for shape in ([64, 1024], [1024, 1024], [1024, 10])]
hvd.broadcast_variables(weights, root_rank=0)


@tf.function
def train_step(x, labels):
    with tf.GradientTape() as tape:
        logits = tf.nn.relu(tf.nn.relu(x @ weights[0]) @ weights[1]) @ weights[2]
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    gradients = run.allreduce(tape.gradient(loss, weights))  # hvbench
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.assign_sub(0.1 * gradient)
    return loss


with hvbench.record(sys.argv[1]) as run:  # hvbench
    for x, labels in run.steps(dataset):  # hvbench
        loss = train_step(x, labels)
        run.log(loss=loss)  # hvbench

print(f"rank {hvd.rank()}: loss {loss:.3f}, sum of weights {sum(map(tf.reduce_sum, weights)):.4f}")
