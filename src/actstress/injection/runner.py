"""Scoring each batch under every fault at every target.

`InjectionRunner.score_batch` lists the steps for one batch, and `_score_faults` those for one
target.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any
from warnings import warn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from actstress.evaluation.metrics import ECE, compute_ece
from actstress.injection.axes import SiteCalls, record_calls
from actstress.injection.batches import Batch, count_examples
from actstress.injection.calibration import Defence, create_defence_hook
from actstress.injection.hooks import AnySite, ValueSite, register_hooks
from actstress.injection.injector import Fault, InjectionContext, Injector, Target
from actstress.injection.input_injector import InputInjector
from actstress.injection.model import ForwardPasses
from actstress.injection.output_error import OUTPUT_ERROR, OutputErrorAccumulator
from actstress.injection.prefix_cache import PrefixCache
from actstress.injection.scoring import KEY_COLUMNS, Accumulator, Scorer
from actstress.injection.state import StateDiff
from actstress.injection.sums import Sums, merge_sums
from actstress.support.errors import UserError
from actstress.support.tensors import are_tensors_equal

NO_PREDICTIONS_MESSAGE = (
    "`data` has no prediction to score; expected at least one target that is neither ignored nor "
    "padding"
)
# Each of these continues a sentence whose subject is a site.
NEVER_CALLED_REASON = (
    "was never called with a floating-point tensor: the model may use its weights without calling "
    "it, as attention does with out_proj. `actstress.sites` lists the sites that are called"
)
UNUSED_REASON = (
    "has no effect on the scored outputs: the model never uses that tensor, as when it reads an "
    "LSTM through h_n. Name the input of the next module, such as 'fc:input'"
)
ALIASED_REASON = (
    "is changed in place and also read through an alias. A distorted copy breaks that aliasing, "
    "which by itself changes the scores; name the module that produces this tensor instead"
)


@dataclass(eq=False)
class _TargetProgress:
    """The evaluation state of one target, which persists across batches.

    Attributes:
        model_states: By fault index, the state in which that fault's last pass left the model.
        sums: The metrics' sums so far, with one pass per fault.
        has_effect: Whether the target is known to affect the scored outputs.
    """

    target: Target
    injector: Injector
    prefix_cache: PrefixCache
    model_states: dict[int, StateDiff] = field(default_factory=dict)
    sums: Sums = field(default_factory=dict)
    has_effect: bool = False

    @property
    def faults(self) -> list[Fault]:
        return self.injector.faults


PassKey = tuple[_TargetProgress | InputInjector, int] | None  # with a fault index; None is clean
RowKey = tuple[str, str, float, int]  # the values of the `KEY_COLUMNS`


class InjectionRunner:
    """Scores each fault at `targets` by injection, with `defences` applied after the distortion.

    Call `score_batch` for each batch, then `to_table`. The faults of `input_injector` are scored
    too.
    """

    def __init__(
        self,
        context: InjectionContext,
        targets: Sequence[Target],
        scorer: Scorer,
        defences: Mapping[ValueSite, Defence],
        input_injector: InputInjector | None = None,
    ) -> None:
        self._context = context
        self._model = context.model
        self._targets = targets
        self._scorer = scorer
        self._defences = defences
        self._target_progress: list[_TargetProgress] = []
        self._input_injector = input_injector
        self._clean_sums: Sums = {}
        # The model's state after the previous batch's clean passes.
        self._undefended_state: StateDiff | None = None
        self._defended_state: StateDiff | None = None
        self._output_error: OutputErrorAccumulator | None = None  # only for unlabelled data

    def score_batch(self, batch: Batch) -> None:
        """Accumulate the scores on `batch`: clean, and under each fault at each target."""
        is_first_batch = not self._clean_sums
        previous_state = self._undefended_state
        with self._model.prepare_passes(batch.inputs) as passes:
            # 1. An undefended clean pass gives the sites' calls, their unit axes, and the labels.
            with record_calls(self._list_value_sites(), self._model.axis) as calls:
                undefended_outputs, next_state = passes.run_pass(previous_state, compare_all=True)
            if next_state:
                next_state = passes.drop_write_only_state(undefended_outputs, next_state)
            self._undefended_state = next_state
            accumulator = self._scorer.create_accumulator(
                undefended_outputs, passes.inputs, batch.targets, previous_state
            )
            if is_first_batch:
                self._target_progress = self._plan_faults(calls)
                if batch.targets is None and not self._scorer.has_custom_metric:
                    self._output_error = OutputErrorAccumulator()
            self._check_labels(batch)
            if self._output_error:
                task = self._scorer.read_task(
                    undefended_outputs, passes.inputs, None, previous_state
                )
                self._output_error.start_batch(task.read_raw_outputs, undefended_outputs)

            with register_hooks(
                (site, create_defence_hook(site, defence, self._context.calibration, calls))
                for site, defence in self._defences.items()
                if site.name in calls
            ):
                # 2. The clean score includes the defences.
                clean_outputs = undefended_outputs
                if self._defences:
                    clean_outputs, self._defended_state = passes.run_pass(self._defended_state)
                accumulator.add_pass(clean_outputs)
                if self._output_error:
                    self._output_error.add_pass(None, clean_outputs)
                merge_sums(self._clean_sums, accumulator.pop_sums(), self._scorer.reduction)

                # 3. Each target's faults are injected, one per pass.
                example_count = count_examples(passes.inputs, batch.targets)
                is_stateful = previous_state or self._undefended_state or self._defended_state
                for progress in self._target_progress:
                    if is_stateful or progress.model_states:
                        # A skipped module would not update its state.
                        progress.prefix_cache.is_enabled = False
                    if not progress.injector.faults:
                        continue
                    with progress.injector.register_hooks(calls, example_count, passes.token_masks):
                        _score_faults(
                            progress, passes, accumulator, clean_outputs, self._output_error
                        )
                    merge_sums(progress.sums, accumulator.pop_sums(), self._scorer.reduction)

                # 4. The input is distorted, with the defences still in place.
                if self._input_injector:
                    self._input_injector.score_batch(
                        passes.inputs,
                        undefended_outputs,
                        batch.targets,
                        accumulator,
                        self._output_error,
                    )

            # 5. If no fault changed the outputs, the model may never read that target.
            if is_first_batch:
                self._exclude_unused_targets(passes, accumulator, undefended_outputs)

    def to_table(self) -> pd.DataFrame:
        """Return a row per draw: `distortion`, `site`, `level`, `mask`, then the metrics.

        With no reduction there is a row per draw and `example`, with its count of `predictions`.
        """
        if not all(np.any(sums[0, 1]) for sums in self._clean_sums.values()):
            raise UserError(NO_PREDICTIONS_MESSAGE)
        rows = self._list_rows()
        if not rows:
            raise UserError(
                "`distortions`: no level changes any unit of these sites; use a higher level"
            )
        table = pd.DataFrame([row_key for row_key, _ in rows], columns=list(KEY_COLUMNS))
        pass_keys = [pass_key for _, pass_key in rows]
        metric_columns = {}
        for metric in self._clean_sums:
            sums = np.stack([self._get_sums(metric, pass_key) for pass_key in pass_keys])
            if self._scorer.has_ece and metric == ECE:
                metric_columns[metric] = compute_ece(sums[:, 0], sums[:, 1, 0])
                continue
            counts = sums[:, 1]  # [passes] or [passes, examples]
            with np.errstate(invalid="ignore"):
                metric_columns[metric] = (sums[:, 0] / counts).ravel()
        rows_per_pass = counts[0].size
        if self._output_error:
            errors_by_key = self._output_error.compute_errors()
            errors = [errors_by_key[pass_key] for pass_key in pass_keys]
            metric_columns[OUTPUT_ERROR] = np.repeat(errors, rows_per_pass)
        is_accuracy_only = [
            key is not None and key[0].faults[key[1]].distortion.stops_at_first_error
            for key in pass_keys
        ]
        for metric in metric_columns.keys() - {"accuracy"}:
            metric_columns[metric][np.repeat(is_accuracy_only, rows_per_pass)] = np.nan
        if self._scorer.reduction == "mean":
            return table.join(pd.DataFrame(metric_columns))
        table = table.loc[table.index.repeat(rows_per_pass)].assign(
            example=np.tile(np.arange(rows_per_pass), len(rows)),
            predictions=counts.ravel().astype(int),
            **metric_columns,
        )
        return table.query("predictions > 0").reset_index(drop=True)

    def _list_rows(self) -> list[tuple[RowKey, PassKey]]:
        """List each row's key and the pass that scores it, grouped by distortion."""
        rows_by_distortion: dict[str, list[tuple[RowKey, PassKey]]] = {}
        all_progress: list[_TargetProgress | InputInjector] = [*self._target_progress]
        if self._input_injector:
            all_progress.append(self._input_injector)
        for progress in all_progress:
            site_name = progress.target.name
            for distortion, levels in progress.target.distortions.items():
                rows = rows_by_distortion.setdefault(distortion.name, [])
                if 0 in levels:
                    rows.append(((distortion.name, site_name, 0.0, 0), None))
            for fault_index, (distortion, level, draw_index) in enumerate(progress.faults):
                row_key = distortion.name, site_name, level, draw_index
                rows_by_distortion[distortion.name].append((row_key, (progress, fault_index)))
        return list(chain.from_iterable(rows_by_distortion.values()))

    def _get_sums(self, metric: str, pass_key: PassKey) -> NDArray[np.float64]:
        if pass_key is None:
            return self._clean_sums[metric][0]
        progress, fault_index = pass_key
        return progress.sums[metric][fault_index]

    def _check_labels(self, batch: Batch) -> None:
        """Raise `UserError` if only one of `batch` and the first batch has targets."""
        is_labelled = batch.targets is not None
        was_labelled = self._output_error is None
        if is_labelled != was_labelled and not self._scorer.has_custom_metric:
            first_batch_kind = "labelled" if was_labelled else "unlabelled"
            raise UserError(
                f"`data`: the first batch is {first_batch_kind} but a later one is not; give "
                "targets for all batches or for none"
            )

    def _list_value_sites(self) -> list[ValueSite]:
        """List the value sites that are distorted or defended."""
        targets = [progress.target for progress in self._target_progress] or self._targets
        distorted_sites = [site for target in targets for site in target.sites]
        return [site for site in [*distorted_sites, *self._defences] if isinstance(site, ValueSite)]

    def _plan_faults(self, calls: SiteCalls) -> list[_TargetProgress]:
        """Exclude the sites that are missing from `calls`, and list each target's faults."""
        uncalled_sites = {site for site in self._list_value_sites() if site.name not in calls}
        for site in self._defences:
            if site in uncalled_sites and site.is_named_explicitly:
                raise UserError(f"`defences`: site {site.name!r} {NEVER_CALLED_REASON}")
        targets = [_remove_uncalled_matches(target, uncalled_sites) for target in self._targets]
        uncalled_targets = [
            target for target in targets if not uncalled_sites.isdisjoint(target.sites)
        ]
        target_progress = []
        for target in exclude_targets(targets, uncalled_targets, NEVER_CALLED_REASON):
            injector = Injector(target, self._context)
            injector.plan_faults(calls)
            prefix_cache = PrefixCache(self._model, target.sites)
            target_progress.append(_TargetProgress(target, injector, prefix_cache))
        return target_progress

    def _exclude_unused_targets(
        self, passes: ForwardPasses, accumulator: Accumulator, undefended_outputs: Any
    ) -> None:
        unused_targets = [
            progress.target
            for progress in self._target_progress
            if _is_unused(progress, passes, accumulator, undefended_outputs)
        ]
        targets = [progress.target for progress in self._target_progress]
        remaining_targets = exclude_targets(targets, unused_targets, UNUSED_REASON)
        self._target_progress = [
            progress for progress in self._target_progress if progress.target in remaining_targets
        ]
        for progress in self._target_progress:
            progress.has_effect = True


def exclude_targets(
    targets: list[Target], excluded_targets: list[Target], reason: str
) -> list[Target]:
    """Return `targets` without `excluded_targets`, and issue a warning that states `reason`.

    Raises:
        UserError: If the user named an excluded target in full, or if no target remains.
    """
    for target in excluded_targets:
        if target.is_named_explicitly or len(excluded_targets) == len(targets):
            raise UserError(f"site {target.name!r} {reason}")
    if excluded_targets:
        _warn_about_exclusion(excluded_targets, reason)
    return [target for target in targets if target not in excluded_targets]


def _score_faults(
    progress: _TargetProgress,
    passes: ForwardPasses,
    accumulator: Accumulator,
    clean_outputs: Any,
    output_error: OutputErrorAccumulator | None,
) -> None:
    """Run one pass per fault of a target, and add each to `accumulator` and `output_error`."""
    injector = progress.injector
    prefix_cache = progress.prefix_cache
    fault_count = len(injector.faults)

    def score_fault(fault_index: int) -> None:
        injector.select_fault(injector.faults[fault_index])
        outputs, state = passes.run_pass(progress.model_states.pop(fault_index, None))
        if state:
            progress.model_states[fault_index] = state
        if not progress.has_effect:
            progress.has_effect = not _are_outputs_equal(accumulator, outputs, clean_outputs)
        accumulator.add_pass(outputs)
        if output_error:
            output_error.add_pass((progress, fault_index), outputs)

    def reproduces_clean_outputs() -> bool:
        injector.select_fault(None)
        outputs, _ = passes.run_pass()
        return _are_outputs_equal(accumulator, outputs, clean_outputs)

    # The first pass caches what the model computes before the site, and the others reuse it.
    prefix_cache.record_pass(partial(score_fault, 0), remaining_pass_count=fault_count - 1)
    was_overwritten = injector.was_overwritten()
    with prefix_cache.enable_if_exact(reproduces_clean_outputs) as is_verified:
        may_be_aliased = was_overwritten and not is_verified and not progress.model_states
        if may_be_aliased and not reproduces_clean_outputs():
            warn(f"site {progress.target.name!r} {ALIASED_REASON}", stacklevel=2)
        for fault_index in range(1, fault_count):
            prefix_cache.run_cached(partial(score_fault, fault_index))


def _is_unused(
    progress: _TargetProgress,
    passes: ForwardPasses,
    accumulator: Accumulator,
    undefended_outputs: Any,
) -> bool:
    """Return whether neither the target's faults nor NaN at its sites change the scored outputs."""
    if progress.has_effect or not progress.injector.faults:
        return False
    with progress.injector.fill_with_nan():
        try:
            outputs, state = passes.run_pass()
        except Exception:  # NaN caused the failure, so the model reads the site
            return False
    return not state and _are_outputs_equal(accumulator, outputs, undefended_outputs)


def _are_outputs_equal(accumulator: Accumulator, first: Any, second: Any) -> bool:
    """Compare the outputs of two passes, ignoring any that `accumulator` does not score."""
    return are_tensors_equal(accumulator.read_outputs(first), accumulator.read_outputs(second))


def _remove_uncalled_matches(target: Target, uncalled_sites: set[ValueSite]) -> Target:
    """Remove the `uncalled_sites` that a glob or a type matched, if the group has other sites."""
    removed_sites = [
        site for site in target.sites if site in uncalled_sites and not site.is_named_explicitly
    ]
    remaining_sites = [site for site in target.sites if site not in removed_sites]
    if not removed_sites or not remaining_sites:
        return target
    _warn_about_exclusion(removed_sites, NEVER_CALLED_REASON)
    return replace(target, sites=remaining_sites)


def _warn_about_exclusion(excluded_sites: Sequence[Target | AnySite], reason: str) -> None:
    names = ", ".join(site.name for site in excluded_sites)
    warn(f"excluded {names}; each {reason}", stacklevel=2)
