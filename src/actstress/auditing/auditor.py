"""Fault injection for an audit, in which each example has separate draws and scores.

Examples are therefore the sampling units of an audit's confidence intervals.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from actstress.distortions import Distortion
from actstress.distortions.draw import POSITIONS_PER_CALL, Draw
from actstress.injection.batches import Batch
from actstress.injection.estimator import SensitivityEstimator
from actstress.injection.injector import InjectionContext, Target
from actstress.injection.runner import InjectionRunner
from actstress.injection.scoring import Scorer


@dataclass
class Auditor:
    """Estimates or measures the effect of faults on one model, with the same draws for both.

    Attributes:
        context: The model, its calibration and the number of draws.
        metric: The `metric` argument of `audit`.
        scorer: Reads the model's logits and labels.
    """

    context: InjectionContext
    metric: str
    scorer: Scorer

    def estimate_sensitivity(
        self, targets: Sequence[Target], batches: Sequence[Batch]
    ) -> pd.DataFrame:
        """Return the `kl` of `sensitivity`, for the same draws as `inject_faults`."""
        estimator = SensitivityEstimator(self.context, targets, self.scorer, has_agreement=False)
        for batch in batches:
            estimator.add_batch(batch)
        return estimator.to_table()

    def inject_faults(self, targets: Sequence[Target], batches: Sequence[Batch]) -> pd.DataFrame:
        """Score each example of `batches` under each fault at `targets`.

        Returns:
            A row per draw and `example`, with the scores averaged over its `predictions`.
        """
        model = self.context.model
        scorer = self.scorer.with_reduction("none")
        runner = InjectionRunner(self.context, targets, scorer, defences={})
        for batch in batches:
            with model.call_cache.record():
                runner.score_batch(batch)
        return runner.to_table()


def to_per_example_distortion(distortion: Distortion) -> Distortion:
    """Wrap a mask distortion so that it draws a separate mask per example.

    Other distortions already draw per example, and are returned unchanged.
    """
    if not distortion.mask_sampler:
        return distortion

    def apply_example_masks(value: Tensor, level: float, draw: Draw) -> Tensor:
        row_count = len(value) if value.dim() > 1 else 1
        # The modulo gives the same seed to every call of a module within one pass.
        seed = int(draw.keys) + draw.offset % POSITIONS_PER_CALL
        masks = distortion.sample_masks(level, draw.units, row_count, seed)
        # There may be fewer distinct masks than rows, so cycle through them.
        masks = masks[(np.arange(row_count) + seed % len(masks)) % len(masks)]
        leading_shape = [row_count, *[1] * value.dim()][: value.dim() - 1]
        multipliers = torch.from_numpy(masks).float().view(*leading_shape, -1).to(value.device)
        return distortion(value, level, replace(draw, multipliers=multipliers))

    return Distortion(apply_example_masks, distortion.name, has_effect=distortion.has_effect)
