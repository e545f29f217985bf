"""Test each activation's gap to the baseline in every result, and its dependence on settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from actstress.config.grid import Settings
from actstress.data.info import AnyInfo
from actstress.reporting.comparison.setting_values import sort_setting_values
from actstress.reporting.names import get_activation_labels
from actstress.reporting.tables import sort_by_first_appearance
from actstress.statistics.drops import CLEAN_GAP_MARGINS, compute_drop_gaps
from actstress.statistics.estimates import ALPHA, clip_intervals, estimate_mean
from actstress.statistics.metric import ACCURACY, ReportMetric
from actstress.statistics.paired_tests import (
    compute_paired_differences,
    compute_signs,
    run_paired_test,
)
from actstress.statistics.scores import (
    CLEAN_MEASURE,
    apply_holm_to_table,
    compute_robustness_scores,
    drop_duplicate_clean_rows,
    subtract_baseline,
)
from actstress.statistics.seed_tables import (
    drop_distortions,
    find_unscored_distortions,
    select_metric,
)
from actstress.statistics.task import get_task

PAIRED_TEST_KEYS = ["activation", "site", "measure"]
CHANGE_KEYS = ["setting", "from", "to"]
MATCHING_FAILED_COLUMN = "matching_failed"
MAX_ALL_PAIRS_VALUE_COUNT = 6
# The params with these prefixes affect no clean score.
STRESS_KEY_PREFIXES = (
    "distortions",
    "evaluate.sites",
    "evaluate.masks",
    "evaluate.layer",
    "evaluate.fill",
)


@dataclass(frozen=True)
class RunResult:
    """The scores of one run of a sweep, or of one result given to `compare`.

    Attributes:
        settings: The settings that distinguish this result from the others, as strings.
        seed_table: The result of `compute_seed_table`, with a column per metric.
        data_info: The data set's metadata, or None for a user-supplied table of scores.
    """

    settings: Settings
    seed_table: pd.DataFrame
    data_info: AnyInfo | None


class GapAnalysis:
    """Paired tests over several results. Each table starts with a string column per setting.

    Args:
        results: The results, which all have the same keys in `settings`.
        setting_keys: The settings that the report is about.
        baseline: The reference activation. If no result has it, the first activation is used.
        subject: An activation to test against every other one, in `subject_gaps`. Those tests are a
            separate Holm family, and the same pairs in `gaps` copy their `p_holm`.
        is_matched: Whether the networks were matched on held-out data. A pair whose matching
            failed gets no verdict under stress.
        metric: The metric of all scores and tests.

    Attributes:
        clean_score_setting_keys: The `setting_keys` that can affect a clean score.
        activation_labels: The label of each activation, for prose and figures.
        data_infos: The metadata of each result that has any.
        task_metric: The metric by which the networks were tuned and matched.
        seed_table: The `seed_table` of all results, concatenated.
        unscored_distortions: The distortions that are left out, as they have no `metric`.
        seed_means: The other rows of `seed_table`, with `metric` as `value`.
        omitted_levels: The (distortion, level) rows that the robustness scores exclude.
        scores: The mean of each measure, and its interval.
        chance_level_networks: The settings and activation of the networks at chance level.
        baseline_guide: The result of `Task.get_guide` if all results share it, or None.
        gaps: Tests of each activation minus `baseline`. `learned` is false if either is at
            chance level.
        subject_gaps: Tests of `subject` minus each other `activation`. Empty without a `subject`.
    """

    def __init__(
        self,
        results: Sequence[RunResult],
        setting_keys: list[str],
        baseline: str,
        subject: str | None = None,
        is_matched: bool = False,
        metric: ReportMetric = ACCURACY,
    ) -> None:
        self._all_setting_keys = list(results[0].settings)
        self.metric = metric
        self.data_infos = [result.data_info for result in results if result.data_info]
        self.task_metric = get_task(self.data_infos[0]).metric if self.data_infos else ACCURACY
        table = pd.concat(result.seed_table.assign(**result.settings) for result in results)
        columns = list(dict.fromkeys([*self._all_setting_keys, *table]))
        self.seed_table = table[columns].reset_index(drop=True)
        self.unscored_distortions = find_unscored_distortions(self.seed_table, metric)
        rows = drop_distortions(self.seed_table, self.unscored_distortions)
        self.seed_means = rows[self._all_setting_keys].join(select_metric(rows, metric))
        self.setting_keys = setting_keys
        self.clean_score_setting_keys = [
            key for key in setting_keys if not key.startswith(STRESS_KEY_PREFIXES)
        ]
        self.activation_labels = get_activation_labels(table["activation"].unique())
        first_activation = next(iter(self.activation_labels))
        self.baseline = baseline if baseline in self.activation_labels else first_activation
        self.subject = subject

        is_omitted = _find_unshared_levels(self.seed_means, self._all_setting_keys)
        omitted_rows = self.seed_means.loc[is_omitted, ["distortion", "level"]]
        self.omitted_levels = omitted_rows.drop_duplicates()
        self._seed_measures = compute_robustness_scores(self.seed_means[~is_omitted])
        group_keys = [*self._all_setting_keys, *PAIRED_TEST_KEYS]
        self.scores = clip_intervals(estimate_mean(self._seed_measures, group_keys), metric.bounds)

        chance_level_rows = [
            result.settings | {"activation": name}
            for result in results
            if result.data_info
            for name in get_task(result.data_info).find_chance_level_activations(result.seed_table)
        ]
        self.chance_level_networks = pd.DataFrame(
            chance_level_rows, columns=[*setting_keys, "activation"]
        )
        guides = {
            get_task(result.data_info).get_guide(metric, self.scores["mean"])
            if result.data_info
            else None
            for result in results
        }
        self.baseline_guide = guides.pop() if len(guides) == 1 else None

        seed_gaps = self._subtract_activation(self.baseline)
        gaps = run_paired_test(seed_gaps, [*group_keys, "learned"], unit="seed")
        is_in_family = gaps["learned"] & ~self._find_subject_pairs(gaps)
        self.gaps = apply_holm_to_table(gaps, self.clean_score_setting_keys, is_in_family)
        self.subject_gaps = self.gaps.iloc[:0]
        if subject:
            self.subject_gaps = self._test_subject(subject)
            self.gaps = self._copy_subject_verdicts()
        self._seed_gaps = seed_gaps[seed_gaps["learned"]]
        if is_matched:
            task_analysis = self
            if metric != self.task_metric:
                task_analysis = GapAnalysis(
                    results, setting_keys, baseline, subject, metric=self.task_metric
                )
            margin = CLEAN_GAP_MARGINS[self.task_metric.name]
            self.gaps = _mask_failed_match_tests(
                self.gaps, task_analysis.gaps, setting_keys, margin
            )
            self.subject_gaps = _mask_failed_match_tests(
                self.subject_gaps, task_analysis.subject_gaps, setting_keys, margin
            )
            matched_pairs = drop_failed_matches(self.gaps)[[*setting_keys, "activation"]]
            self._seed_gaps = self._seed_gaps.merge(matched_pairs.drop_duplicates())

    @cached_property
    def gap_change_tests(self) -> pd.DataFrame:
        """Tests of the change in each seed's gap as a `setting` goes `from` one value `to` another.

        The changes are averaged over the other settings.
        """
        group_keys = [*CHANGE_KEYS, *PAIRED_TEST_KEYS]
        changes = []
        for key in self.setting_keys:
            other_keys = [other_key for other_key in self.setting_keys if other_key != key]
            gaps_by_value = dict(iter(self._seed_gaps.groupby(key, sort=False)))
            for from_value, to_value in _list_value_pairs(sort_setting_values(list(gaps_by_value))):
                to_gaps, from_gaps = align_single_values(
                    gaps_by_value[to_value], gaps_by_value[from_value], "site"
                )
                change = compute_paired_differences(
                    to_gaps, from_gaps, [*other_keys, *PAIRED_TEST_KEYS]
                )
                change_columns = {"setting": key, "from": from_value, "to": to_value}
                changes.append(change.assign(**change_columns))
        if not changes:
            changes = [self._seed_gaps.iloc[:0].reindex(columns=[*group_keys, "seed", "value"])]
        tests = run_paired_test(pd.concat(changes), group_keys, unit="seed")
        return apply_holm_to_table(tests, CHANGE_KEYS)

    @cached_property
    def drop_gaps(self) -> pd.DataFrame:
        """Tests of the drop from clean, for the `holm_family_gaps` with a notable clean gap."""
        return self._test_drops(self._seed_gaps, self.holm_family_gaps)

    @cached_property
    def subject_drop_gaps(self) -> pd.DataFrame:
        """Tests of the drop from clean, for the `subject_gaps` with a notable clean gap."""
        assert self.subject is not None
        return self._test_drops(self._subtract_from_subject(self.subject), self.subject_gaps)

    @property
    def is_any_above_chance(self) -> bool:
        """Whether any activation in any result has a score and is above chance level."""
        scores = self.scores.dropna(subset="mean")
        networks = scores.drop_duplicates([*self.setting_keys, "activation"])
        return len(networks) > len(self.chance_level_networks)

    @property
    def holm_family_gaps(self) -> pd.DataFrame:
        """The rows of `gaps`, excluding chance-level, `subject` and duplicate clean pairs."""
        is_in_family = self.gaps["learned"] & ~self._find_subject_pairs(self.gaps)
        return drop_duplicate_clean_rows(self.gaps[is_in_family], self.clean_score_setting_keys)

    def _subtract_activation(self, reference: str) -> pd.DataFrame:
        """Subtract the measures of `reference` from every other activation's, by seed.

        The added column `learned` is true where neither activation is at chance level.
        """
        differences = subtract_baseline(
            self._seed_measures, reference, [*self._all_setting_keys, "site", "measure"]
        )
        chance_level_index = pd.MultiIndex.from_frame(self.chance_level_networks)

        def is_at_chance_level(rows: pd.DataFrame) -> np.ndarray:
            return rows.set_index(chance_level_index.names).index.isin(chance_level_index)

        reference_rows = differences.assign(activation=reference)
        is_excluded = is_at_chance_level(differences) | is_at_chance_level(reference_rows)
        return differences.assign(learned=~is_excluded)

    def _find_subject_pairs(self, gaps: pd.DataFrame) -> pd.Series:
        """Flag the rows of `gaps` in which the activation or the baseline is `subject`."""
        return (gaps["activation"] == self.subject) | (self.baseline == self.subject)

    def _subtract_from_subject(self, subject: str) -> pd.DataFrame:
        """Subtract each other activation's measures from those of `subject`, where both learned."""
        differences = self._subtract_activation(subject).query("learned")
        return differences.assign(value=-differences["value"])

    def _test_drops(self, seed_gaps: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
        pair_keys = [*self.clean_score_setting_keys, "activation"]
        stress_keys = [key for key in self.setting_keys if key not in pair_keys]
        matched_tests = drop_failed_matches(tests)
        drops = compute_drop_gaps(seed_gaps, matched_tests, pair_keys, self.metric, stress_keys)
        return sort_by_first_appearance(drops, "activation", "site")

    def _test_subject(self, subject: str) -> pd.DataFrame:
        """Test `subject` minus each other activation, where both learned, as one Holm family."""
        differences = self._subtract_from_subject(subject)
        tests = run_paired_test(differences, [*self.setting_keys, *PAIRED_TEST_KEYS], unit="seed")
        return apply_holm_to_table(tests, self.clean_score_setting_keys)

    def _copy_subject_verdicts(self) -> pd.DataFrame:
        """Return `gaps` with the `p_holm` and `sign` of the subject's pairs from `subject_gaps`."""
        pairs = self.gaps.loc[
            self._find_subject_pairs(self.gaps), [*self.setting_keys, *PAIRED_TEST_KEYS]
        ]
        # In `subject_gaps`, a pair's `activation` is the one that is not the subject.
        lookup_keys = pairs.replace({"activation": {self.subject: self.baseline}})
        p_holm = lookup_keys.merge(self.subject_gaps, how="left")["p_holm"].set_axis(pairs.index)
        gaps = self.gaps.assign(p_holm=self.gaps["p_holm"].fillna(p_holm))
        return gaps.assign(sign=compute_signs(gaps, gaps["mean"]))


def drop_failed_matches(tests: pd.DataFrame) -> pd.DataFrame:
    """Drop all rows of the pairs whose matching failed. Without matching, drop nothing."""
    return tests[~tests[MATCHING_FAILED_COLUMN]] if MATCHING_FAILED_COLUMN in tests else tests


def get_site_keys(table: pd.DataFrame, setting_keys: list[str]) -> list[str]:
    """Return `["site"]`, or `[]` if the columns `setting_keys` already determine the site."""
    return ["site"] if table.groupby(setting_keys)["site"].nunique().max() > 1 else []


def align_single_values(
    after: pd.DataFrame, before: pd.DataFrame, key: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make two tables pairable on column `key`, if each has a single value there and they differ.

    That difference is then what is being compared, so both tables get the value `AFTER − BEFORE`.
    Otherwise they are returned unchanged.
    """
    after_values = list(after[key].unique())
    before_values = list(before[key].unique())
    if len(after_values) == len(before_values) == 1 and after_values != before_values:
        shared_column = {key: f"{after_values[0]} − {before_values[0]}"}
        return after.assign(**shared_column), before.assign(**shared_column)
    return after, before


def _find_unshared_levels(means: pd.DataFrame, setting_keys: list[str]) -> pd.Series:
    """Flag the rows of `means` whose level is missing from a result with the same `distortions`.

    A narrow layer lacks the levels that change none of its units, and robustness scores must
    average the same levels to be comparable. If the results share no level, none is flagged.
    """
    keys = [*(key for key in setting_keys if key.startswith("distortions")), "distortion", "site"]
    rows = means.assign(result_index=means.groupby(setting_keys).ngroup()).query("level > 0")
    count_by_level = rows.groupby([*keys, "level"])["result_index"].transform("nunique")
    is_shared = count_by_level == rows.groupby(keys)["result_index"].transform("nunique")
    has_shared_level = is_shared.groupby([rows[key] for key in keys]).transform("any")
    return (has_shared_level & ~is_shared).reindex(means.index, fill_value=False)


def _mask_failed_match_tests(
    tests: pd.DataFrame, task_tests: pd.DataFrame, setting_keys: list[str], margin: float
) -> pd.DataFrame:
    """Flag the pairs whose clean gap in `task_tests` is significant and over `margin`.

    That test is uncorrected, since Holm's correction would let a larger table hide a failed match.
    A flagged pair's rows under stress lose `p`, `p_holm` and `sign`, but still count toward the
    size of the Holm family.
    """
    pair_keys = [*setting_keys, "activation"]
    clean_tests = task_tests[task_tests["measure"] == CLEAN_MEASURE]
    is_large = clean_tests["mean"].abs().round(6) > margin
    failed_pairs = clean_tests[(clean_tests["p"] < ALPHA) & is_large].set_index(pair_keys).index
    has_failed = tests.set_index(pair_keys).index.isin(failed_pairs)
    is_clean = tests["measure"] == CLEAN_MEASURE
    tests = tests.assign(**{MATCHING_FAILED_COLUMN: has_failed})
    tests.loc[has_failed & ~is_clean, ["p", "p_holm", "sign"]] = np.nan, np.nan, 0
    return tests


def _list_value_pairs(values: list[str]) -> list[tuple[str, str]]:
    """List the (from, to) pairs of a setting's `values` to test.

    Up to `MAX_ALL_PAIRS_VALUE_COUNT`, these are all pairs. Beyond that, each value is paired only
    with the first value and with its predecessor.
    """
    if len(values) <= MAX_ALL_PAIRS_VALUE_COUNT:
        return list(combinations(values, 2))
    return [(values[0], value) for value in values[1:]] + list(pairwise(values[1:]))
