"""Writing a study's page, with template functions that assert what its sentences state."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from actstress.reporting.formatting import format_range
from actstress.reporting.names import SITE_LABELS
from actstress.reporting.tables import build_test_table, sort_by_first_appearance
from actstress.reporting.writer import Report, write_report
from actstress.support.files import update_output_directory
from studies.evidence import MASK_NAMES, POST_ACTIVATION, PRE_NORM, filter_rows


def assert_statement(condition: Any, statement: str = "a sentence") -> str:
    """Raise an `AssertionError` that names `statement` unless `condition` is true.

    Returns "", so that a template can call it inline.
    """
    if not condition:
        raise AssertionError(f"the data does not support {statement}; rewrite it")
    return ""


def format_above_null(tests: pd.DataFrame, digits: int = 1, **filters: Any) -> str:
    """Format the range of some tests' means, and assert that each is significantly above its null.

    Args:
        tests: The result of `run_paired_tests`.
        digits: The number of decimal places.
        filters: Select the tests, as in `filter_rows`.
    """
    return format_range(_select_means(tests, 1, filters), digits)


def format_below_null(tests: pd.DataFrame, digits: int = 1, **filters: Any) -> str:
    """Like `format_above_null`, for means significantly below their null, shown negated."""
    return format_range(-_select_means(tests, -1, filters), digits)


def format_nonsignificant(tests: pd.DataFrame, digits: int = 1, **filters: Any) -> str:
    """Like `format_above_null`, for means not significantly different from it, with signs."""
    return format_range(_select_means(tests, 0, filters), digits, signed=True)


def format_in_range(low: float, high: float, values: Any, digits: int = 1) -> str:
    """Format the range of one or more `values`, and assert that each is in [`low`, `high`]."""
    values = pd.Series(values)
    assert_statement(
        len(values) and values.between(low, high).all(), f"{low} ≤ {list(values)} ≤ {high}"
    )
    return format_range(values, digits)


def format_tests(
    tests: pd.DataFrame, arm_labels: Mapping[str, str], digits: int = 1
) -> pd.DataFrame:
    """Format `tests` as a table with a column per measure, after the key columns that vary.

    Args:
        tests: The result of `run_paired_tests`.
        arm_labels: Display names, keyed by arm. Other arms keep their names.
        digits: The number of decimal places.
    """
    labeled = tests.replace({"arm": arm_labels, "site": SITE_LABELS})
    labeled = labeled.rename(columns={"arm": "setting", "null": "bound"})
    candidate_keys = list(labeled.loc[:, :"site"])
    if "part" in candidate_keys:  # that column already names the comparison and its site
        labeled["bound"] = labeled["bound"].map("{:g}".format).str.replace("-", "−")
        candidate_keys = ["part", "bound", "epochs"]
        if "gradient" in set(labeled["measure"]):
            candidate_keys.append("setting")
    keys = [key for key in candidate_keys if labeled[key].nunique() > 1] or ["setting"]
    if "site" in keys:  # group the rows by site, which would otherwise alternate
        labeled = sort_by_first_appearance(labeled, "site")
    return build_test_table(labeled, sorted(keys, key=lambda key: key != "site"), digits)


def write_page(
    output_directory: Path,
    template: Path,
    title: str,
    finding: str,
    numbers: Mapping[str, pd.DataFrame],
    **context: Any,
) -> Report:
    """Write a study's report, which replaces the previous one only once it is complete.

    Args:
        output_directory: The report's directory.
        template: The Jinja template. Besides `context`, it gets this module's assertions,
            `filter_rows`, and the constants `masks`, `pre_norm` and `post_activation`.
        title: The page's heading.
        finding: The sentences under the heading.
        numbers: Unrounded tables, each written to `tables/NAME.csv`.
        context: The `tables` and `figures` for `write_report`, and the template's variables.
    """
    functions = (
        format_above_null,
        format_below_null,
        format_nonsignificant,
        format_in_range,
        assert_statement,
        filter_rows,
    )
    context |= {function.__name__: function for function in functions}
    context |= {"masks": MASK_NAMES, "pre_norm": PRE_NORM, "post_activation": POST_ACTIVATION}
    context["csv_tables"] = {f"tables/{name}": table for name, table in numbers.items()}
    with update_output_directory(output_directory, is_tracked=True) as staging_directory:
        return write_report(
            staging_directory, title=title, finding=finding, template_path=template, **context
        )


def _select_means(tests: pd.DataFrame, expected_sign: int, filters: dict[str, Any]) -> pd.Series:
    """Return the means of the tests that match `filters`, and assert each has `expected_sign`."""
    rows = filter_rows(tests, **filters)
    assert_statement(
        (rows["sign"] == expected_sign).all(),
        f"the sign {expected_sign} for {filters} (got {rows['sign'].tolist()})",
    )
    return rows["mean"]
