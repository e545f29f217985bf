"""`actstress compare`: paired tests between finished results, from directories, git or tables."""

from collections.abc import Mapping
from itertools import combinations
from os import PathLike, fspath
from pathlib import Path

import pandas as pd
from PIL import Image

from actstress.config.effective_params import dump_reported_params, find_shared_params
from actstress.config.grid import Settings
from actstress.config.serialization import flatten_params, format_param_value
from actstress.data.params import NO_FILE
from actstress.experiments.saved_results import (
    ABSENT,
    SavedResult,
    flatten_effective_params,
    load_saved_result,
)
from actstress.reporting.comparison.figures import iter_result_figures
from actstress.reporting.comparison.gaps import (
    PAIRED_TEST_KEYS,
    GapAnalysis,
    RunResult,
    align_single_values,
)
from actstress.reporting.comparison.headers import build_results_header
from actstress.reporting.comparison.page import write_comparison_report
from actstress.reporting.comparison.suite_setup import SuiteSetup
from actstress.reporting.figures.style import save_figure
from actstress.reporting.writer import Report
from actstress.statistics.metric import ACCURACY, ECE, METRICS, resolve_metric
from actstress.statistics.paired_tests import compute_paired_differences, run_paired_test
from actstress.statistics.scores import apply_holm_to_table, compute_robustness_scores
from actstress.statistics.seed_tables import SEED_KEYS, compute_seed_table, list_metric_columns
from actstress.statistics.summary import CONDITION_COLUMNS
from actstress.statistics.task import get_task
from actstress.support.errors import UserError
from actstress.support.files import check_replaceable, update_output_directory, write_atomically

CHECKSUM_COLUMN = "the data's checksum"
EXPECTED_FILES = ("README.md", "gaps.csv")
FIGURE_TITLE = "actstress compare"  # PNG metadata that marks a figure as safe to overwrite
PLACEHOLDER_ACTIVATION = "model"  # for a score table that has no `activation` column


def compare(
    results: Mapping[str, str | PathLike[str] | pd.DataFrame],
    out: str | PathLike[str] = "compare-report",
    *,
    figure: str | PathLike[str] | None = None,
    metric: str = "auto",
    higher_is_better: bool | None = None,
) -> Report:
    """Test each result against the first, paired by seed, as `actstress compare` does.

    Args:
        results: At least two results by name, with the reference first. Each is an output
            directory, a DVC experiment, a git revision, `"workspace"`, or a score table from
            `stress` with an added `seed` column.
        out: The output directory for the report.
        figure: A `.png` path that receives a copy of the report's first figure. An existing file
            is replaced only if `compare` wrote it.
        metric: The column to test: `"accuracy"`, `"loss"`, `"ece"` or a numeric column of your
            own. `"auto"` is the loss if the first result is a report on a text, else accuracy.
            A saved report has that metric, accuracy and its `report.metric`.
        higher_is_better: The direction of `metric`. It is required for a column of your own.

    Returns:
        The report, with its `finding` and a DataFrame attribute for each CSV file.
    """
    if not isinstance(results, Mapping) or len(results) < 2:
        actual = list(results) if isinstance(results, Mapping) else type(results).__name__
        raise UserError(
            "`results`: expected a mapping of at least two named results, with the reference "
            f"first; got {actual}"
        )
    return write_comparison(results, *check_output_paths(out, figure), metric, higher_is_better)


def write_comparison(
    results: Mapping[str, str | PathLike[str] | pd.DataFrame],
    output_directory: Path,
    figure_path: Path | None,
    metric: str,
    higher_is_better: bool | None,
    setup: SuiteSetup | None = None,
) -> Report:
    """Do the work of `compare`, on paths from `check_output_paths`, and describe any `setup`."""
    names = [str(name) for name in results]
    saved_results = {
        str(name): load_saved_result(fspath(source))
        for name, source in results.items()
        if not isinstance(source, pd.DataFrame)
    }
    differing_params = _tabulate_differing_params(saved_results).reindex(names).fillna(ABSENT)
    if metric == "auto":
        first_result = saved_results.get(names[0])
        metric = (get_task(first_result.data).metric if first_result else ACCURACY).name
    run_results = []
    for name, source in zip(names, results.values(), strict=True):
        settings = dict(differing_params.loc[name]) | {"result": name}
        if name in saved_results:
            result = RunResult(settings, saved_results[name].seed_table, saved_results[name].data)
        else:
            result = RunResult(settings, _validate_and_average(name, source), None)
        _check_has_metric(result, metric)
        run_results.append(result)

    values = pd.concat(result.seed_table[metric] for result in run_results)
    baseline = PLACEHOLDER_ACTIVATION
    if names[0] in saved_results:
        baseline = saved_results[names[0]].params.report.baseline
    setting_keys = _list_separable_keys(differing_params) or ["result"]
    analysis = GapAnalysis(
        run_results, setting_keys, baseline, metric=resolve_metric(metric, higher_is_better, values)
    )
    differences = pd.concat(
        [_subtract_reference(analysis.seed_means, name, names[0]) for name in names[1:]],
        ignore_index=True,
    )
    measure_differences = compute_robustness_scores(differences)
    changes = run_paired_test(measure_differences, ["result", *PAIRED_TEST_KEYS], unit="seed")
    changes = apply_holm_to_table(changes, ["result"])
    figures = dict(iter_result_figures(analysis, differences, names))

    params_table = differing_params.T.rename_axis(index="Param").reset_index(allow_duplicates=True)
    reported_params = [dump_reported_params(result.params) for result in saved_results.values()]
    shared_params = find_shared_params(reported_params) if len(saved_results) == len(names) else {}
    with update_output_directory(
        output_directory, expected_names=EXPECTED_FILES
    ) as staging_directory:
        header = build_results_header(
            analysis, names[0], measure_differences, changes, params_table, figures
        )
        if setup:
            text_tables = header.text_tables | setup.build_tables(analysis.seed_means)
            header = header._replace(text_tables=text_tables, setup_note=setup.describe())
        report = write_comparison_report(staging_directory, analysis, shared_params, header)
    if len(params_table):
        report.text += f"\n\n{params_table.to_string(index=False)}"
    if figure_path and figures:
        with write_atomically(figure_path) as staging_path:
            save_figure(figures["changes"], staging_path, "png", FIGURE_TITLE)
    return report


def check_output_paths(
    out: str | PathLike[str], figure: str | PathLike[str] | None
) -> tuple[Path, Path | None]:
    """Resolve those arguments of `compare`, and raise if writing would replace a user's file."""
    output_directory = Path(out).expanduser()
    check_replaceable(output_directory, EXPECTED_FILES)
    figure_path = Path(figure).expanduser() if figure else None
    if figure_path:
        _check_figure_path(figure_path)
    return output_directory, figure_path


def _check_figure_path(path: Path) -> None:
    """Raise unless `path` is a PNG path that does not exist or that `compare` wrote."""
    if path.suffix != ".png":
        raise UserError(f"--figure {path}: expected a name that ends in .png")
    try:
        with Image.open(path) as image:
            metadata = image.info
    except FileNotFoundError:
        return
    except OSError:
        metadata = {}
    if metadata.get("Title") != FIGURE_TITLE:
        raise UserError(
            f"--figure {path}: the file exists and was not written by actstress compare; "
            "choose another path"
        )


def _validate_and_average(name: str, scores: pd.DataFrame) -> pd.DataFrame:
    """Validate the `stress` table of the result `name`, and average its metrics over draws."""
    if "activation" not in scores:
        scores = scores.assign(activation=PLACEHOLDER_ACTIVATION)
    for column in (*SEED_KEYS, "mask"):
        if column not in scores:
            raise UserError(
                f"result {name!r} has no `{column}` column, only {list(scores)}; "
                "expected scores from `stress` with a `seed` column added"
            )
    if scores[SEED_KEYS].isna().any(axis=None) or scores.duplicated([*SEED_KEYS, "mask"]).any():
        raise UserError(
            f"result {name!r} has missing or duplicate keys; "
            "expected one row for each site, distortion, level, mask and seed"
        )
    return compute_seed_table(scores)


def _check_has_metric(result: RunResult, metric: str) -> None:
    columns = list_metric_columns(result.seed_table)
    if metric not in columns:
        hint = "`stress` adds `ece` with ece=True" if metric == ECE.name else "pass one as `metric`"
        if result.data_info and metric in METRICS:
            hint = f"rebuild its report with report.metric={metric}"
        raise UserError(
            f"result {result.settings['result']!r} has no `{metric}` column of numbers; "
            f"its metrics are {columns}; {hint}"
        )


def _tabulate_differing_params(saved_results: Mapping[str, SavedResult]) -> pd.DataFrame:
    """Tabulate the params that differ between results, as text: [results, params].

    The data's checksum is a column only if it differs and no `data` param accounts for that.
    """
    rows = []
    for result in saved_results.values():
        params = flatten_effective_params(result.params, result.data)
        row = {key: format_param_value(value) for key, value in params.items()}
        rows.append(row | {CHECKSUM_COLUMN: result.data.fingerprint[:12]})
    table = pd.DataFrame(rows, index=list(saved_results))
    data_params = [result.params.data for result in saved_results.values()]
    if any(data.file != NO_FILE for data in data_params):
        # One column identifies the data, whether it is a file or a named dataset.
        table["data.file"] = [
            data.name if data.file == NO_FILE else data.file for data in data_params
        ]
        table = table.drop(columns=["data.name", "data.sources"], errors="ignore")
    table = table.fillna(ABSENT)
    table = _hide_builder_defaults(table.loc[:, table.nunique() > 1], saved_results)
    table = table.drop(columns=["report.baseline", "report.metric"], errors="ignore")
    without_checksum = table.drop(columns=CHECKSUM_COLUMN, errors="ignore")
    has_data_param = any(key.startswith("data.") for key in table)
    is_checksum_redundant = has_data_param and not without_checksum.duplicated().any()
    return without_checksum if is_checksum_redundant else table


def _hide_builder_defaults(
    table: pd.DataFrame, saved_results: Mapping[str, SavedResult]
) -> pd.DataFrame:
    """Replace a `model` value with `ABSENT` unless a result of the same `model.kind` reports it."""
    reported_keys_by_kind: dict[str, set[str]] = {}
    for result in saved_results.values():
        reported_keys = reported_keys_by_kind.setdefault(result.params.model.kind, set())
        reported_keys.update(flatten_params(dump_reported_params(result.params)))
    table = table.copy()
    model_keys = {key for key in table if key.startswith("model.")}
    for name, result in saved_results.items():
        for key in model_keys - reported_keys_by_kind[result.params.model.kind]:
            table.loc[name, key] = ABSENT
    return table


def _list_separable_keys(differing_params: pd.DataFrame) -> list[str]:
    """Return all params keys if a gap can be attributed to each of them, and otherwise none.

    That requires distinct params for all results and, for each key, two results that differ in
    that key only.
    """
    rows: list[Settings] = differing_params.to_dict("records")
    keys_by_pair = [
        [key for key in first if first[key] != second[key]]
        for first, second in combinations(rows, 2)
    ]
    is_separable = all(keys_by_pair) and all([key] in keys_by_pair for key in differing_params)
    return list(differing_params) if is_separable else []


def _subtract_reference(seed_means: pd.DataFrame, name: str, reference_name: str) -> pd.DataFrame:
    """Return the `seed_means` of the result `name` minus those of the result `reference_name`."""
    means, reference_means = (
        seed_means.loc[seed_means["result"] == result, [*SEED_KEYS, "value"]]
        for result in (name, reference_name)
    )
    for column in ("activation", "site"):
        means, reference_means = align_single_values(means, reference_means, column)
    differences = compute_paired_differences(means, reference_means, CONDITION_COLUMNS)
    return differences.assign(result=name)
