"""Training the article's GELU network in JAX, as `jit(vmap(scan))` over uint8 pixels."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from actstress.models.build import iter_initial_weights
from benchmarks.peers import TrainedWeights, TrainingJob

jax.config.update("jax_default_matmul_precision", "highest")

TrainingSet = tuple[jax.Array, jax.Array]  # uint8 pixels, [examples, inputs], and labels
AdamState = Any  # weights, first moments, second moments and the step count


class Hyperparameters(NamedTuple):
    learning_rate: float
    batch_size: int
    epoch_count: int
    input_scale: float


def train_with_jax(job: TrainingJob, shuffle_on_device: bool) -> TrainedWeights:
    """Train all seeds at once, with one compiled call per epoch on actstress's batch orders.

    With `shuffle_on_device`, all epochs are one call, and JAX samples its own batch orders.
    """
    train = job.params.train
    seeds = range(train.seeds)
    config = Hyperparameters(train.lr, job.batch_size, train.epochs, job.data.scaling.scale)
    with jax.default_device(jax.devices(job.device.type)[job.device.index or 0]):
        data = jnp.asarray(job.data.x_train), jnp.asarray(job.data.y_train)
        seed_weights = [
            list(weights.values()) for weights in iter_initial_weights(job.blueprint, seeds)
        ]
        weights = [jnp.asarray(np.stack(tensors)) for tensors in zip(*seed_weights, strict=True)]
        moments = [[jnp.zeros_like(weight) for weight in weights] for _ in range(2)]
        states = (weights, *moments, jnp.zeros(len(seeds)))
        if shuffle_on_device:
            keys = jax.random.split(jax.random.key(0), len(seeds))
            states = _train_all_epochs(config, data, states, keys)
        else:
            for orders in job.iter_epoch_orders(seeds):
                states = _train_stacked_epoch(config, data, states, orders.numpy())
    return list(zip(*map(np.array, states[0]), strict=True))


def _compute_loss(weights: list[jax.Array], inputs: jax.Array, labels: jax.Array) -> jax.Array:
    linear_weight, linear_bias, norm_weight, norm_bias, head_weight, head_bias = weights
    normalized = jax.nn.standardize(inputs @ linear_weight.T + linear_bias, epsilon=1e-5)
    hidden = jax.nn.gelu(normalized * norm_weight + norm_bias, approximate=False)
    log_probs = jax.nn.log_softmax(hidden @ head_weight.T + head_bias)
    return -jnp.take_along_axis(log_probs, labels[:, None], 1).mean()


def _train_epoch(
    config: Hyperparameters, data: TrainingSet, state: AdamState, order: jax.Array
) -> AdamState:
    """Train one seed with Adam for one epoch, on the example indices in `order`."""
    pixels, labels = data

    def train_step(state: AdamState, batch_indices: jax.Array) -> tuple[AdamState, None]:
        weights, means, squares, step_count = state
        inputs = pixels[batch_indices] * config.input_scale - 1
        gradients = jax.grad(_compute_loss)(weights, inputs, labels[batch_indices])
        means = jax.tree.map(lambda mean, grad: 0.9 * mean + 0.1 * grad, means, gradients)
        squares = jax.tree.map(
            lambda square, grad: 0.999 * square + 0.001 * grad * grad, squares, gradients
        )
        step_count += 1

        def update_weight(weight: jax.Array, mean: jax.Array, square: jax.Array) -> jax.Array:
            denominator = jnp.sqrt(square / (1 - 0.999**step_count)) + 1e-8
            return weight - config.learning_rate * mean / (1 - 0.9**step_count) / denominator

        weights = jax.tree.map(update_weight, weights, means, squares)
        return (weights, means, squares, step_count), None

    remainder_start = len(order) - len(order) % config.batch_size
    full_batches = order[:remainder_start].reshape(-1, config.batch_size)
    state, _ = jax.lax.scan(train_step, state, full_batches)
    if remainder_start < len(order):
        state, _ = train_step(state, order[remainder_start:])
    return state


@partial(jax.jit, static_argnums=0, donate_argnums=2)
def _train_stacked_epoch(
    config: Hyperparameters, data: TrainingSet, states: AdamState, orders: jax.Array
) -> AdamState:
    """Train every seed for one epoch. `orders` is [seeds, examples]."""
    return jax.vmap(partial(_train_epoch, config, data))(states, orders)


@partial(jax.jit, static_argnums=0, donate_argnums=2)
def _train_all_epochs(
    config: Hyperparameters, data: TrainingSet, states: AdamState, keys: jax.Array
) -> AdamState:
    """Train every seed for all epochs, in batch orders that are sampled from its random key."""
    _, labels = data

    def train_shuffled_epoch(state: AdamState, key: jax.Array) -> tuple[AdamState, None]:
        return _train_epoch(config, data, state, jax.random.permutation(key, len(labels))), None

    def train_seed(state: AdamState, key: jax.Array) -> AdamState:
        epoch_keys = jax.random.split(key, config.epoch_count)
        return jax.lax.scan(train_shuffled_epoch, state, epoch_keys)[0]

    return jax.vmap(train_seed)(states, keys)
