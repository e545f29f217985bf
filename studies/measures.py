"""The optional measurements of a run: `units`, `estimates`, `rewrites` and `shapes`."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import chain, product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

import actstress
from actstress.activations.modules import (
    ELEMENTWISE_ACTIVATIONS,
    create_activation,
    get_projection_count,
)
from actstress.config.params import Params
from actstress.data.dataset import Dataset
from actstress.distortions import MASKS, sample_masks
from actstress.distortions.distortion import MaskSampler, create_mask, tile_to_width
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.statistics import UnitStatistics
from actstress.evaluation.params import EvaluateParams
from actstress.evaluation.stacked import StackedRunner
from actstress.experiments.checkpoint_set import CheckpointSet, iter_batches
from actstress.models.build import build_network
from actstress.models.stacked import StackedMLP
from actstress.support.files import write_csv_rows
from actstress.support.parallel import Progress, map_parallel
from actstress.support.seeding import create_rng

# Draw k deletes unit k.
ABLATION = create_mask(
    "ablation",
    MaskSampler(
        lambda xp, one_hot_rows, level: 1 - one_hot_rows,
        lambda rng, draw_count, unit_count: np.eye(unit_count),
    ),
)
MAX_FLAT_SLOPE = 0.05  # an activation is flat where its absolute derivative is below this
MIN_DEAD_FRACTION = 0.99  # a unit is dead if it is flat on this fraction of the examples
MIN_SATURATED_OUTPUT = 0.5  # a flat output of larger magnitude is at a bound, not at zero
EXAMPLE_COUNT = 2000  # test examples for an estimate, and training examples for a unit's mean
SITE_FAULT_COLUMNS = ["distortion", "site", "level"]
SHAPE_DRAW_COUNT = 256
SHAPE_SAMPLE_COUNT = 200  # Gaussian inputs per draw


def write_unit_measures(checkpoints: CheckpointSet, layer_index: int, path: Path) -> None:
    """Write `compute_unit_measures` of every network to a CSV. A diverged network gets NaN."""
    layer_index %= checkpoints.model.depth
    data = checkpoints.data
    seed_chunks = checkpoints.split_seeds(mask_count=checkpoints.model.widths[layer_index])
    jobs = list(product(checkpoints.activations, seed_chunks))
    network_count = len(checkpoints.activations) * checkpoints.train.seeds
    progress = Progress("ablate units", network_count * data.info.test_examples)

    def run_job(job: tuple[str, range]) -> list[tuple[object, ...]]:
        activation, seeds = job
        blueprint = checkpoints.create_blueprint(activation)
        weights, has_diverged = checkpoints.load_weights(activation, seeds)
        network = StackedMLP(blueprint, weights).to(checkpoints.device)
        is_elementwise = blueprint.activation_names[layer_index] in ELEMENTWISE_ACTIVATIONS
        measures = compute_unit_measures(network, data, layer_index, is_elementwise, progress)
        rows: list[tuple[object, ...]] = []
        for measure, values in measures.items():
            masked_values = values.masked_fill(torch.tensor(has_diverged), torch.nan)
            for seed, value in zip(seeds, masked_values, strict=True):
                rows.append((activation, measure, seed, f"{value:.6g}"))
        return rows

    rows_by_job = map_parallel(jobs, run_job, checkpoints.device, progress)
    header = ("activation", "measure", "seed", "value")
    write_csv_rows(path, header, chain.from_iterable(rows_by_job))


def compute_unit_measures(
    network: StackedMLP, data: Dataset, layer_index: int, is_elementwise: bool, progress: Progress
) -> dict[str, Tensor]:
    """Describe the units of hidden layer `layer_index`. An ablated unit outputs its training mean.

    Returns:
        A tensor [seeds], in percent or percentage points, for each measure. The last three are
        present only if the activation `is_elementwise`.

        - `concentration`: the Gini coefficient of the loss increases from ablating each unit.
        - `worst_unit`: the largest accuracy drop from ablating one unit.
        - `offset`: the share of the mean square before the norm that is due to the unit means.
        - `dead`: the share of units that are flat on `MIN_DEAD_FRACTION` of the test examples.
        - `saturated`: the share of outputs that are flat and exceed `MIN_SATURATED_OUTPUT`.
        - `sparsity`: 1 − E[|y|]² / E[y²], over the outputs y.
    """
    runner = StackedRunner(network, data, EvaluateParams(fill="mean", layer=layer_index))
    site = runner.get_site("post_activation")
    device = network.head.bias.device
    seeds = range(len(network.head.bias))
    samplers = [
        DistortionSampler(ABLATION, level, site.units, seeds, site.units, device)
        for level in (0, 1)
    ]
    # Each is [1 + units, seeds]. Row 0 is the clean score.
    accuracy, loss = runner.score_test_set(site, samplers, progress).permute(2, 1, 0)
    measures = {
        "concentration": 100 * compute_gini((loss[1:] - loss[0]).clamp(min=0)),
        "worst_unit": accuracy[0] - accuracy[1:].amin(0),
        "offset": _compute_offset(runner.clean_statistics[runner.get_site("pre_norm")]),
    }
    if not is_elementwise:
        return measures

    block = network.blocks[layer_index]
    sums = torch.zeros(4, len(seeds), site.units, dtype=torch.float64)
    for _, inputs in runner.iter_chunks(data.x_test):
        linear_outputs = network.forward_until(layer_index, inputs)[1]
        pre_activations = block.norm(linear_outputs).detach().requires_grad_()
        outputs = block.activation(pre_activations)
        (slopes,) = torch.autograd.grad(outputs.sum(), pre_activations)
        is_flat = slopes.abs() < MAX_FLAT_SLOPE
        magnitudes = outputs.detach().abs()
        is_saturated = is_flat & (magnitudes > MIN_SATURATED_OUTPUT)
        sums += torch.stack([is_flat, is_saturated, magnitudes, magnitudes.square()]).sum(-1).cpu()
    flat_fraction, saturated_fraction, mean_magnitude, mean_square = sums / data.info.test_examples
    return measures | {
        "dead": 100 * (flat_fraction >= MIN_DEAD_FRACTION).double().mean(1),
        "saturated": 100 * saturated_fraction.mean(1),
        "sparsity": 100 * (1 - mean_magnitude.mean(1).square() / mean_square.mean(1)),
    }


def compute_gini(values: Tensor) -> Tensor:
    """Compute the Gini coefficient over dim 0: 0 if all are equal, 1 if exactly one is non-zero."""
    rank_weights = torch.linspace(-1, 1, len(values), dtype=values.dtype)
    return rank_weights @ values.sort(dim=0).values / values.sum(0).clamp(min=1e-30)


def estimate_robustness(checkpoints: CheckpointSet, params: Params) -> pd.DataFrame:
    """Estimate each network's `agreement` and `kl` under each fault, from clean inputs alone."""
    inputs, _ = next(iter_batches(checkpoints.data, "test", EXAMPLE_COUNT))
    sites = {site: f"blocks.0.{site}" for site in params.evaluate.sites}
    levels = _get_distortion_levels(params)
    draw_count = params.evaluate.masks
    tables = []
    for activation, seed, network in _iter_networks(checkpoints):
        estimates = actstress.sensitivity(network, [inputs], sites, levels, draw_count, seed)
        tables.append(estimates.assign(activation=activation, seed=seed))
    return pd.concat(tables)


def score_rewrites(checkpoints: CheckpointSet, params: Params) -> pd.DataFrame:
    """Return each network's mean `accuracy` under each fault after its activation, per `rewrite`.

    A rewrite shifts the hidden outputs by 0, by 1, or by minus their training means.
    """
    data = checkpoints.data
    train_inputs, _ = next(iter_batches(data, "train", EXAMPLE_COUNT))
    test_batches = list(iter_batches(data, "test", data.info.test_examples))
    sites = {"post_activation": "blocks.0.post_activation"}
    levels = _get_distortion_levels(params)
    draw_count = params.evaluate.masks
    tables = []
    for activation, seed, network in _iter_networks(checkpoints):
        with torch.no_grad():
            blocks = network.get_submodule("blocks")
            unit_means = blocks(train_inputs.flatten(1).to(checkpoints.device)).mean(0)
        zeros = 0 * unit_means
        shifts = {"as trained": zeros, "plus one": zeros + 1, "centred": -unit_means}
        for rewrite, shift in shifts.items():
            rewritten = shift_hidden_outputs(network, shift)
            scores = actstress.stress(rewritten, test_batches, sites, levels, draw_count, seed)
            means = scores.groupby(SITE_FAULT_COLUMNS, sort=False, as_index=False)[
                "accuracy"
            ].mean()
            tables.append(means.assign(activation=activation, rewrite=rewrite, seed=seed))
    return pd.concat(tables)


@torch.no_grad()
def shift_hidden_outputs(network: nn.Module, shift: Tensor) -> nn.Module:
    """Return a copy of a one-hidden-layer MLP with `shift` [units] added after its activation.

    The head's bias compensates for the shift, so the copy computes the same function.
    """
    shifted = deepcopy(network)
    activation = shifted.get_submodule("blocks.0.activation")
    activation.register_forward_hook(lambda module, inputs, output: output + shift)
    shifted.get_parameter("head.bias").sub_(shifted.get_parameter("head.weight") @ shift)
    return shifted


def write_shape_measures(params: Params, path: Path) -> None:
    """Write `compute_mask_correlation` for each mask and activation to a CSV, as `likeness`."""
    unit_count = params.model.widths[params.evaluate.get_layer_index(params.model.depth)]
    mask_names = [name for name in params.distortions if name in MASKS]
    rows = []
    for mask_name in mask_names:
        levels = [level for level in params.distortions[mask_name].levels if level]
        for activation in params.activation_names:
            correlation = compute_mask_correlation(activation, mask_name, levels, unit_count)
            rows.append((activation, mask_name, f"{correlation:.6g}"))
    write_csv_rows(path, ("activation", "measure", "likeness"), rows)


@torch.no_grad()
def compute_mask_correlation(
    activation: str, mask_name: str, levels: Sequence[float], unit_count: int
) -> float:
    """Correlate f(norm(z)) with f(norm(mask·z)) for Gaussian z, and average over `levels`.

    f is `activation` in a layer of `unit_count` units, and the masks are draws of `mask_name`.
    """
    function = create_activation(activation, unit_count)
    input_size = unit_count * get_projection_count(activation)
    shape = (SHAPE_DRAW_COUNT, SHAPE_SAMPLE_COUNT, input_size)
    inputs = torch.from_numpy(create_rng(0, "shapes").standard_normal(shape)).float()
    clean_outputs = function(functional.layer_norm(inputs, (input_size,)))
    correlations = []
    for level in levels:
        sampled_masks = sample_masks(mask_name, level, unit_count, SHAPE_DRAW_COUNT, seed=0)
        masks = torch.from_numpy(sampled_masks).float()
        # There may be fewer distinct masks than draws, so repeat them: [draws, 1, units].
        draw_masks = masks[torch.arange(SHAPE_DRAW_COUNT) % len(masks), None]
        masked_inputs = inputs * tile_to_width(draw_masks, inputs)
        masked_outputs = function(functional.layer_norm(masked_inputs, (input_size,)))
        correlation_matrix = torch.stack([clean_outputs, masked_outputs]).flatten(1).corrcoef()
        correlations.append(correlation_matrix[0, 1].item())
    return sum(correlations) / len(correlations)


def _compute_offset(statistics: UnitStatistics) -> Tensor:
    """Compute the percentage of a site's mean square that is due to its unit means, [seeds]."""
    squared_means = statistics.mean.square().sum((1, 2))
    return 100 * (squared_means / (squared_means + statistics.variance.sum((1, 2)))).cpu()


def _iter_networks(checkpoints: CheckpointSet) -> Iterator[tuple[str, int, nn.Module]]:
    """Yield the activation, the seed and the module of each network that did not diverge."""
    for activation, seed in product(checkpoints.activations, range(checkpoints.train.seeds)):
        (weights,), (has_diverged,) = checkpoints.load_weights(activation, range(seed, seed + 1))
        if not has_diverged:
            network = build_network(checkpoints.create_blueprint(activation), weights)
            yield activation, seed, network.to(checkpoints.device)


def _get_distortion_levels(params: Params) -> dict[str, tuple[float, ...]]:
    return {name: distortion.levels for name, distortion in params.distortions.items()}
