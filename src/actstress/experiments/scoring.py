"""Scoring a run's checkpoints under one distortion, and writing the score file.

The stacked runner scores many seeds of an MLP at once. Any other network, the site `weights`,
several layers at once, attacks and plug-in distortions of a site use the hooked runner, which calls
`stress` on one seed at a time. A corruption is computed once, and replaces the test inputs of both.
"""

__lazy_modules__ = ["actstress.injection.stress", "pandas"]

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, product
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from actstress.activations import canonicalize_activation
from actstress.distortions import Distortion
from actstress.distortions.distortion import INPUT_SITE
from actstress.distortions.params import DistortionParams, is_corruption
from actstress.distortions.sampler import DistortionSampler
from actstress.evaluation.corrupted_inputs import corrupt_test_inputs, get_input_range
from actstress.evaluation.metrics import ECE
from actstress.evaluation.params import WEIGHTS_SITE, EvaluateParams
from actstress.evaluation.stacked import StackedRunner, compute_tile_size
from actstress.evaluation.subset import select_test_examples
from actstress.experiments.checkpoint_set import CheckpointSet, iter_batches, split_batches
from actstress.injection.sites import list_weight_site_names
from actstress.injection.stress import stress
from actstress.models.blueprint import find_site_modules
from actstress.models.build import build_network, iter_initial_weights
from actstress.models.checkpoints import Weights
from actstress.models.inspection import NetworkProfile
from actstress.models.params import POST_ACTIVATION_SITE
from actstress.models.stacked import StackedMLP
from actstress.support.errors import UserError
from actstress.support.files import write_atomically, write_csv_rows
from actstress.support.parallel import Progress, map_parallel

KEY_COLUMNS = ("activation", "seed", "distortion", "site", "level", "mask")
MAX_CORRUPTED_ELEMENTS = 2**28  # in memory at once, unless a single level has more
MIN_HOOKED_BATCH_SIZE = 8
MAX_CPU_BATCH_SIZE = 500
MAX_CPU_LAYER_ELEMENTS = 2**21  # in one batch, so that a pass stays in the cache
DEFENCE_BY_CLAMP = {"layer": "clamp", "unit": "unit_clamp"}  # `evaluate.clamp` to `stress`'s name


def evaluate_distortion(
    checkpoints: CheckpointSet,
    params: EvaluateParams,
    name: str,
    distortion_params: DistortionParams,
    score_path: Path,
    has_ece: bool = False,
) -> None:
    """Score every checkpoint under one distortion, and write the scores as CSV.

    Args:
        checkpoints: The networks to score, with their data and device.
        params: The sites, layer, draw count, defences and number of test examples.
        name: The distortion's key in the `distortions` section of the params.
        distortion_params: The distortion's function and levels.
        score_path: Receives a row per draw: `KEY_COLUMNS`, `accuracy` and `loss`.
        has_ece: Whether to add the column `ece`.
    """
    distortion = distortion_params.create_distortion(name)
    data = select_test_examples(checkpoints.data, params.examples)
    checkpoints = replace(checkpoints, data=data)
    levels = distortion_params.levels
    levels_per_pass = len(levels)
    if is_corruption(distortion):
        levels_per_pass = max(1, MAX_CORRUPTED_ELEMENTS // data.x_test.size)
    scores_by_pass = [
        _DistortionScorer(checkpoints, params, distortion, pass_levels, has_ece).score_networks()
        for pass_levels in batched(levels, levels_per_pass)
    ]

    def iter_rows() -> Iterator[tuple[object, ...]]:
        seeds = range(checkpoints.train.seeds)
        sites = _list_sites(params, distortion)
        for activation, seed, site, scores in product(
            checkpoints.activations, seeds, sites, scores_by_pass
        ):
            row_prefix = canonicalize_activation(activation), seed, name, site
            draws, metrics = scores[activation, seed, site]
            for draw, (accuracy, *other_metrics) in zip(draws, metrics.tolist(), strict=True):
                other_cells = (f"{value:.6g}" for value in other_metrics)
                yield *row_prefix, *draw, f"{accuracy:.10g}", *other_cells

    with write_atomically(score_path) as staging_path:
        write_csv_rows(staging_path, [*KEY_COLUMNS, *_list_metrics(has_ece)], iter_rows())


def select_levels(
    distortion: Distortion, levels: Sequence[float], site: str, unit_count: int
) -> tuple[float, ...]:
    """Return `levels` without the non-zero ones that have no effect on `unit_count` units.

    Raises:
        UserError: If that removes every non-zero level. The message names `site`.
    """
    effective_levels = distortion.select_effective_levels(levels, [unit_count])
    if any(levels) and not any(effective_levels):
        raise UserError(
            f"distortions.{distortion.name}.levels: {max(levels):g} changes none of the "
            f"{unit_count} units at {site}; use a higher level"
        )
    return effective_levels


class _ScoringJob(NamedTuple):
    """A seed chunk of one activation, and the sites at which one runner scores it."""

    activation: str
    seeds: range
    sites: tuple[str, ...]
    batch_size: int | None = None  # for the hooked runner; None selects the stacked runner

    @property
    def is_hooked(self) -> bool:
        return self.batch_size is not None


class _SiteScores(NamedTuple):
    draws: list[tuple[float, int]]  # the level and index of each draw
    metrics: Tensor  # [seeds, draws, metrics], or [draws, metrics] for one seed


@dataclass
class _DistortionScorer:
    """Splits the scoring of `checkpoints` under `distortion` into jobs, and executes them."""

    checkpoints: CheckpointSet
    params: EvaluateParams
    distortion: Distortion
    levels: Sequence[float]
    has_ece: bool

    def __post_init__(self) -> None:
        data, device = self.checkpoints.data, self.checkpoints.device
        self._corrupted_inputs = [  # by level
            corrupt_test_inputs(data, self.distortion, level, device)
            for level in self.levels
            if is_corruption(self.distortion)
        ]

    def score_networks(self) -> dict[tuple[str, int, str], _SiteScores]:
        """Execute all jobs, and return the scores by activation, seed and site."""
        checkpoints = self.checkpoints
        activations = checkpoints.activations
        jobs = [job for activation in activations for job in self.create_jobs(activation)]
        pass_count = sum(len(job.seeds) * len(job.sites) for job in jobs)
        progress = Progress(
            f"evaluate {self.distortion.name} on {checkpoints.device}",
            pass_count * checkpoints.data.info.test_examples,
        )
        # The hooked runner reseeds torch's global generator, which a plug-in may use.
        has_plugin = self.distortion.is_plugin or any(
            checkpoints.create_blueprint(activation).plugins for activation in activations
        )
        is_serial = has_plugin and any(job.is_hooked for job in jobs)
        score_job = partial(self.score_job, progress=progress)
        job_results = map_parallel(jobs, score_job, checkpoints.device, progress, is_serial)
        return {
            (job.activation, seed, site): _SiteScores(draws, metrics)
            for job, site_scores in zip(jobs, job_results, strict=True)
            for site, (draws, seed_metrics) in zip(job.sites, site_scores, strict=True)
            for seed, metrics in zip(job.seeds, seed_metrics, strict=True)
        }

    def create_jobs(self, activation: str) -> list[_ScoringJob]:
        """Return a stacked job for each seed chunk, and a hooked job for each seed, as needed."""
        profile = self.checkpoints.inspect_network(activation)
        can_stack = profile.is_stackable and self._can_stack_distortion()
        sites = _list_sites(self.params, self.distortion)
        stacked_sites = tuple(site for site in sites if can_stack and site != WEIGHTS_SITE)
        hooked_sites = tuple(site for site in sites if site not in stacked_sites)
        jobs = []
        if stacked_sites:
            seed_chunks = self.checkpoints.split_seeds(self.params.masks * len(self.levels))
            jobs += [_ScoringJob(activation, seeds, stacked_sites) for seeds in seed_chunks]
        if hooked_sites:
            batch_size = self._select_batch_size(profile)
            for seed in range(self.checkpoints.train.seeds):
                seeds = range(seed, seed + 1)
                jobs.append(_ScoringJob(activation, seeds, hooked_sites, batch_size))
        return jobs

    def score_job(self, job: _ScoringJob, progress: Progress) -> list[_SiteScores]:
        """Return the scores for each of `job.sites`. A diverged seed's scores are NaN."""
        weights, diverged_flags = self.checkpoints.load_weights(job.activation, job.seeds)
        for seed_index, has_diverged in enumerate(diverged_flags):
            if has_diverged:  # substitute finite weights, so that the runner lists its draws
                blueprint = self.checkpoints.create_blueprint(job.activation)
                (weights[seed_index],) = iter_initial_weights(blueprint, [0])
        score_sites = self._score_hooked if job.is_hooked else self._score_stacked
        diverged_mask = torch.tensor(diverged_flags)[:, None, None]
        return [
            _SiteScores(draws, metrics.masked_fill(diverged_mask, nan))
            for draws, metrics in score_sites(job, weights, progress)
        ]

    def _can_stack_distortion(self) -> bool:
        if self.distortion.acts_on_input:
            return is_corruption(self.distortion)
        layer_count = len(self.params.select_layers(self.checkpoints.model.widths))
        return layer_count == 1 and not self.distortion.is_plugin

    def _select_batch_size(self, profile: NetworkProfile) -> int:
        """Return the hooked runner's batch size, which bounds the size of the largest layer."""
        example_size = max(profile.max_layer_size, self.checkpoints.data.info.inputs)
        batch_size = min(MAX_CPU_LAYER_ELEMENTS // example_size, MAX_CPU_BATCH_SIZE)
        if self.checkpoints.device.type == "cuda":
            batch_size = self._tile_size // example_size
        return max(batch_size, MIN_HOOKED_BATCH_SIZE)

    @property
    def _tile_size(self) -> int:
        return compute_tile_size(self.checkpoints.device, self.distortion, max(self.levels))

    def _score_stacked(
        self, job: _ScoringJob, weights: list[Weights], progress: Progress
    ) -> Iterator[_SiteScores]:
        device = self.checkpoints.device
        network = StackedMLP(self.checkpoints.create_blueprint(job.activation), weights).to(device)
        runner = StackedRunner(
            network, self.checkpoints.data, self.params, self._tile_size, self.has_ece
        )
        if is_corruption(self.distortion):
            metrics = runner.score_replaced_inputs(self._corrupted_inputs, progress)
            yield _SiteScores([(level, 0) for level in self.levels], metrics)
            return
        for site in map(runner.get_site, job.sites):
            samplers = [
                DistortionSampler(
                    self.distortion, level, self.params.masks, job.seeds, site.units, device
                )
                for level in select_levels(self.distortion, self.levels, site.name, site.units)
            ]
            draws = [
                (sampler.level, draw_index)
                for sampler in samplers
                for draw_index in range(sampler.draw_count)
            ]
            yield _SiteScores(draws, runner.score_test_set(site, samplers, progress))

    def _score_hooked(
        self, job: _ScoringJob, weights: list[Weights], progress: Progress
    ) -> Iterator[_SiteScores]:
        assert job.batch_size is not None
        data = self.checkpoints.data
        params = self.params
        blueprint = self.checkpoints.create_blueprint(job.activation)
        network = build_network(blueprint, *weights).to(self.checkpoints.device)
        module_paths = {site: list(modules) for site, modules in find_site_modules(network).items()}
        sites = None
        if not self.distortion.acts_on_input:
            sites = {
                site: list_weight_site_names(network, self.distortion)
                if site == WEIGHTS_SITE
                else params.select_layers(module_paths[site])
                for site in job.sites
            }
        defences = {}
        if params.clamp != "none":
            defences[tuple(module_paths[POST_ACTIVATION_SITE])] = DEFENCE_BY_CLAMP[params.clamp]
        batch_size = job.batch_size

        def score_batches(batches: Iterable[Any], levels: Sequence[float]) -> pd.DataFrame:
            return stress(
                network,
                batches,
                sites,
                {self.distortion: levels},
                masks=params.masks,
                seed=job.seeds[0],
                metric="classification",
                fill=params.fill,
                defences=defences,
                calibration=iter_batches(data, "train", batch_size),
                input_range=get_input_range(data.info),
                ece=self.has_ece,
            )

        if is_corruption(self.distortion):  # already applied, so each is scored as clean data
            labels = torch.from_numpy(data.y_test)
            scores = pd.concat(
                score_batches(
                    split_batches(inputs.view(-1, *data.info.shape), labels, batch_size), [0]
                ).assign(level=level)
                for level, inputs in zip(self.levels, self._corrupted_inputs, strict=True)
            )
        else:
            scores = score_batches(iter_batches(data, "test", batch_size), self.levels)
        progress.advance(len(job.sites) * data.info.test_examples)
        for site in job.sites:
            site_rows = scores[scores["site"] == site]
            draws = list(zip(site_rows["level"], site_rows["mask"], strict=True))
            metrics = torch.tensor(site_rows[_list_metrics(self.has_ece)].to_numpy())
            yield _SiteScores(draws, metrics[None])


def _list_sites(params: EvaluateParams, distortion: Distortion) -> tuple[str, ...]:
    return (INPUT_SITE,) if distortion.acts_on_input else params.sites


def _list_metrics(has_ece: bool) -> list[str]:
    return ["accuracy", "loss", ECE] if has_ece else ["accuracy", "loss"]
