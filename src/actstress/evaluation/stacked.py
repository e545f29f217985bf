"""Scoring of stacked MLPs: many seeds and draws per forward pass, in tiles of bounded size."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from actstress.data.dataset import Dataset
from actstress.distortions import Distortion
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.statistics import StatisticsObserver, UnitStatistics
from actstress.evaluation.defences import apply_clamp, fill_masked_units, get_clean_range
from actstress.evaluation.metrics import (
    ECE_BIN_COUNT,
    compute_confidence,
    compute_correct_and_loss,
    compute_ece,
    sum_calibration_bins,
)
from actstress.evaluation.params import EvaluateParams
from actstress.models.blueprint import Site, find_site_modules, set_intervention
from actstress.models.params import POST_ACTIVATION_SITE
from actstress.models.stacked import StackedMLP
from actstress.support.parallel import Progress

MAX_TILE_ELEMENTS = {"cpu": 2**18, "cuda": 2**26}  # by device type; a CPU tile fits in the cache
MAX_CHUNK_INPUT_ELEMENTS = 2**24
MAX_FLIPS_PER_TILE = 2**23  # bit flips are drawn on the host, at about 60 bytes each


def compute_tile_size(device: torch.device, distortion: Distortion, level: float) -> int:
    """Return how many elements of a layer's output to distort at once."""
    flips_per_element = distortion.host_draws_per_element * level
    max_tile_size = MAX_TILE_ELEMENTS[device.type]
    if flips_per_element * max_tile_size > MAX_FLIPS_PER_TILE:
        return int(MAX_FLIPS_PER_TILE / flips_per_element)
    return max_tile_size


class StackedRunner:
    """Scores the seeds of a `StackedMLP` on the test set under distortions.

    Args:
        network: The stacked networks. They are switched to evaluation mode.
        data: The test set to score, and the training set for clean statistics.
        params: The layer to distort, and the defences.
        tile_size: The maximum number of elements in a layer's output, over seeds, draws and
            examples. Defaults to the device's `MAX_TILE_ELEMENTS`.
        has_ece: Whether the metrics, accuracy in percent and mean loss, are followed by the ECE.
    """

    def __init__(
        self,
        network: StackedMLP,
        data: Dataset,
        params: EvaluateParams,
        tile_size: int | None = None,
        has_ece: bool = False,
    ) -> None:
        self._network = network.eval()
        self._data = data
        self._params = params
        self._has_ece = has_ece
        self._defence = None if params.clamp == "none" else self._apply_defence
        self._seed_count, class_count = network.head.bias.shape
        self._device = network.head.bias.device
        max_width = max(class_count, *(block.linear.bias.shape[1] for block in network.blocks))
        tile_size = tile_size or MAX_TILE_ELEMENTS[self._device.type]
        self._examples_per_tile = tile_size // (self._seed_count * max_width)

    @cached_property
    def clean_statistics(self) -> dict[Site, UnitStatistics]:
        """Each site's statistics on the training set, computed on first access."""
        observer = StatisticsObserver[Site]()

        def observe_site(site: Site, value: Tensor) -> Tensor:
            observer.observe(site, value, stacked=True)
            return value

        sites = [module for module in self._network.modules() if isinstance(module, Site)]
        # The first access may come from an intervention, during a forward pass.
        saved_interventions = [site.intervention for site in sites]
        set_intervention(self._network, observe_site)
        for _, inputs in self.iter_chunks(self._data.x_train):
            self._network(inputs)
        for site, intervention in zip(sites, saved_interventions, strict=True):
            site.intervention = intervention
        return observer

    def iter_chunks(self, raw_inputs: NDArray[Any]) -> Iterator[tuple[slice, Tensor]]:
        """Split `raw_inputs` [examples, features] into chunks that fit in a tile.

        Yields each chunk's row slice, and its scaled inputs [features, examples] on the device.
        """
        for rows in self._split_rows(len(raw_inputs)):
            yield rows, self._load_inputs(raw_inputs[rows]).T

    def get_site(self, name: str) -> Site:
        """Return the site called `name` in the layer `params.layer`."""
        sites = list(find_site_modules(self._network)[name].values())
        return sites[self._params.get_layer_index(len(sites))]

    @torch.inference_mode()
    def score_test_set(
        self, site: Site, samplers: Sequence[DistortionSampler], progress: Progress
    ) -> Tensor:
        """Score the test set with `site` distorted by every draw of every sampler.

        Returns:
            The metrics, [seeds, draws, metrics], with the samplers' draws concatenated in order.
        """
        for sampler in samplers:
            sampler.distortion.check_value_site(site.name)
        layer_index = self._params.get_layer_index(len(self._network.blocks))
        labels = torch.from_numpy(self._data.y_test).to(self._device)
        sums_by_sampler = [self._create_sums(sampler.draw_count) for sampler in samplers]
        for rows, inputs in self.iter_chunks(self._data.x_test):
            example_count = inputs.shape[1]
            set_intervention(self._network, self._defence)
            prefix_outputs = self._network.forward_until(layer_index, inputs)  # shared by all draws
            draws_per_tile = max(1, self._examples_per_tile // example_count)
            for sampler, sums in zip(samplers, sums_by_sampler, strict=True):
                for start in range(0, sampler.draw_count, draws_per_tile):
                    draws = slice(start, start + draws_per_tile)
                    site.intervention = partial(self._apply_distortion, sampler, draws, rows)
                    # [draws, seeds, classes, examples]
                    logits = self._network.forward_from(layer_index, *prefix_outputs)
                    self._add_to_sums(sums[draws], logits, labels[rows])
            progress.advance(self._seed_count * example_count)
        set_intervention(self._network, None)
        return self._compute_metrics(torch.cat(sums_by_sampler))

    @torch.inference_mode()
    def score_replaced_inputs(self, input_sets: Sequence[Tensor], progress: Progress) -> Tensor:
        """Score the test labels on each of `input_sets`, scaled inputs of [examples, features].

        Returns:
            The metrics, [seeds, input sets, metrics].
        """
        labels = torch.from_numpy(self._data.y_test).to(self._device)
        all_sums = self._create_sums(len(input_sets))
        set_intervention(self._network, self._defence)
        for rows in self._split_rows(len(labels)):
            for inputs, sums in zip(input_sets, all_sums, strict=True):
                logits = self._network(inputs[rows].to(self._device).T)
                self._add_to_sums(sums, logits, labels[rows])
            progress.advance(self._seed_count * len(labels[rows]))
        set_intervention(self._network, None)
        return self._compute_metrics(all_sums)

    def _split_rows(self, example_count: int) -> list[slice]:
        """Split `example_count` rows into chunks that fit in a tile."""
        max_example_count = MAX_CHUNK_INPUT_ELEMENTS // self._data.info.inputs
        chunk_size = max(1, min(self._examples_per_tile, max_example_count))
        return [slice(start, start + chunk_size) for start in range(0, example_count, chunk_size)]

    def _create_sums(self, draw_count: int) -> Tensor:
        """Return zeros of [draws, seeds, (correct count, loss, *calibration bins)]."""
        shape = draw_count, self._seed_count, 2 + ECE_BIN_COUNT
        return torch.zeros(shape, dtype=torch.float64, device=self._device)

    def _add_to_sums(self, sums: Tensor, logits: Tensor, labels: Tensor) -> None:
        """Add `logits` [..., seeds, classes, examples] to a view of `_create_sums`, in place."""
        is_correct, losses = compute_correct_and_loss(logits, labels, axis=-2)
        sums[..., 0] += is_correct.sum(-1)
        sums[..., 1] += losses.sum(-1)
        if self._has_ece:
            sums[..., 2:] += sum_calibration_bins(is_correct, compute_confidence(logits, axis=-2))

    def _compute_metrics(self, sums: Tensor) -> Tensor:
        """Reduce the whole test set's `sums` to [seeds, draws, metrics], on the CPU."""
        sums = sums.cpu().transpose(0, 1)
        example_count = len(self._data.y_test)
        metrics = [100 * sums[..., 0] / example_count, sums[..., 1] / example_count]
        if self._has_ece:
            metrics.append(compute_ece(sums[..., 2:], example_count))
        return torch.stack(metrics, -1)

    def _load_inputs(self, raw_inputs: NDArray[Any]) -> Tensor:
        """Copy `raw_inputs` to the device, and scale them."""
        return self._data.scaling.to_network_inputs(torch.from_numpy(raw_inputs).to(self._device))

    def _apply_distortion(
        self, sampler: DistortionSampler, draws: slice, rows: slice, site: Site, value: Tensor
    ) -> Tensor:
        """Distort and defend `value` [seeds, examples, units], adding a leading axis of `draws`."""
        offset = rows.start * value.shape[-1]
        value = sampler.apply_draw(value, draws, lambda: self.clean_statistics[site], offset)
        if self._params.fill != "zero" and sampler.multipliers is not None:
            value = fill_masked_units(
                value, sampler.multipliers[draws], self.clean_statistics[site], self._params.fill
            )
        return self._apply_defence(site, value)

    def _apply_defence(self, site: Site, value: Tensor) -> Tensor:
        """Clamp a post-activation `value` to its clean range, if `params.clamp` is set."""
        if self._params.clamp == "none" or site.name != POST_ACTIVATION_SITE:
            return value
        return apply_clamp(value, *get_clean_range(self.clean_statistics[site], self._params.clamp))
