"""Measuring the gradient norm at each layer of untrained networks."""

from itertools import chain, product

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from actstress.data.dataset import Dataset
from actstress.data.params import DataParams
from actstress.models.blueprint import Blueprint, Site, set_intervention
from actstress.models.build import iter_initial_weights
from actstress.models.stacked import StackedMLP
from actstress.support.devices import CPU
from actstress.support.parallel import Progress, map_parallel
from actstress.training.examples import ClassificationData, iter_batch_orders
from actstress.training.params import MAX_AUTO_BATCH_SIZE
from studies.classifiers import get_data_checksum, load_smoke_data
from studies.fingerprints import compute_finite_means
from studies.params import GradientGridParams
from studies.records import Plan

SMOKE_GRID_OVERRIDES = {"seeds": 3, "depth": 3}
SEED_CHUNK_SIZE = 4


def compute_gradient_norms(blueprint: Blueprint, seeds: range, data: Dataset) -> Tensor:
    """Compute the loss gradient's norm at each hidden linear layer's output, [seeds, layers].

    Each seed uses its initial weights and its first training batch. The computation is in float64,
    since a vanishing gradient underflows float32.
    """
    (batch_order,) = iter_batch_orders(ClassificationData(data, CPU), seeds, epoch_count=1)
    row_indices = batch_order[:, :MAX_AUTO_BATCH_SIZE].numpy()
    stored_inputs = torch.from_numpy(data.x_train[row_indices]).double()
    inputs = data.scaling.to_network_inputs(stored_inputs).mT
    labels = torch.from_numpy(data.y_train[row_indices])
    network = StackedMLP(blueprint, list(iter_initial_weights(blueprint, seeds))).double()
    linear_outputs = []

    def record_linear_output(site: Site, value: Tensor) -> Tensor:
        if site.name == "pre_norm":
            linear_outputs.append(value)
        return value

    set_intervention(network, record_linear_output)
    loss = functional.cross_entropy(network(inputs), labels)
    # `loss` is a mean over seeds too. Scaling it gives the gradient of each seed's mean loss.
    gradients = torch.autograd.grad(loss * len(seeds), linear_outputs)
    return torch.stack([gradient.norm(dim=(1, 2)) for gradient in gradients], 1)


def measure_gradients(grid: GradientGridParams, data: Dataset) -> pd.DataFrame:
    """Return log₁₀ of the gradient norm, as `value`, at each network's first and last layer."""
    all_seeds = range(grid.seeds)
    seed_chunks = [
        all_seeds[start : start + SEED_CHUNK_SIZE]
        for start in range(0, grid.seeds, SEED_CHUNK_SIZE)
    ]
    jobs = list(product(grid.models, grid.activations, seed_chunks))
    progress = Progress("gradients", len(jobs))

    def run_job(job: tuple[str, str, range]) -> list[tuple[object, ...]]:
        arm, activation, seeds = job
        blueprint = Blueprint(activation, grid.models[arm], data.info.shape, data.info.classes)
        log_norms = compute_gradient_norms(blueprint, seeds, data).log10().tolist()
        progress.advance()
        return [
            (arm, activation, seed, layer, seed_log_norms[layer - 1])
            for seed, seed_log_norms in zip(seeds, log_norms, strict=True)
            for layer in (1, grid.depth)
        ]

    rows = chain.from_iterable(map_parallel(jobs, run_job, CPU, progress))
    return pd.DataFrame(rows, columns=["arm", "activation", "seed", "layer", "value"])


def plan_gradients(grid: GradientGridParams) -> Plan[GradientGridParams]:
    """Return the plan of `grid`, from a smoke run with a few seeds of shallow networks."""
    log_norms = measure_gradients(grid.model_copy(update=SMOKE_GRID_OVERRIDES), load_smoke_data())
    fingerprint = {
        f"gradient {activation}": compute_finite_means(rows, "value")
        for activation, rows in log_norms.groupby("activation")
    }
    return Plan(settings=grid, data=get_data_checksum(DataParams()), fingerprint=fingerprint)
