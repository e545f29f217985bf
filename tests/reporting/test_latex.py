"""Tests of LaTeX tables."""

import re

import pandas as pd
import pytest

from actstress.reporting.latex import escape_latex, to_latex_table
from tests.tex import assert_latex_compiles, needs_tex

GAP_CELL = "−10.85 [−11.64, −10.05] ▼"
SPECIAL_NAMES = [
    'a|b *c* [d](e) <i> _f_ 50% \\x {y} $z$ & # ~ ^ "q" --',
    "données Größe Łódź ząb þorn Ångström nai\u0308ve",
    "σ-шум 数据 🙂 log₁₀ µ ✓ ✗ ▲ ∞",
    "[0, 1]",
    "*",
    "W" * 90,
    "encoder.layers.11.self_attention.output_projection:weight",
]
TABLES = {
    "special_characters": pd.DataFrame({"Name": SPECIAL_NAMES, "Größe": GAP_CELL}),
    "wide": pd.DataFrame(
        {"Name": SPECIAL_NAMES} | {f"distortion {index}": GAP_CELL for index in range(12)}
    ),
    "long": pd.DataFrame(
        {"Row": [f"row{index}" for index in range(300)], "Words": "some words " * 12}
    ),
    "empty": pd.DataFrame(columns=["Name", "Gap"]),
}


@needs_tex
def test_latex_tables_compile_and_fit_page(tmp_path):
    assert_latex_compiles([to_latex_table(table) for table in TABLES.values()], tmp_path)


@needs_tex
def test_typeset_fails_on_overfull_table(tmp_path):
    with pytest.raises(AssertionError, match="Overfull"):
        assert_latex_compiles([rf"\begin{{tabular}}{{l}}{'W' * 90}\end{{tabular}}"], tmp_path)


def test_split_latex_table_keeps_cells_and_repeats_key_columns():
    long_source = to_latex_table(TABLES["long"])
    wide_source = to_latex_table(TABLES["wide"])
    assert re.findall(r"row\d+", long_source) == list(TABLES["long"]["Row"])
    assert long_source.count("Row &") == long_source.count(r"\toprule") > 1
    assert wide_source.count("10.85") == 12 * len(SPECIAL_NAMES)
    assert wide_source.count("Name &") == wide_source.count(r"\toprule") > 1


def test_small_latex_table_is_plain_tabular():
    actual = to_latex_table(pd.DataFrame({"Name": ["tanh"], "Gap": ["+1.20 [0.90, 1.50] ▲"]}))
    expected = (
        "{lr}\n\\toprule\nName & Gap \\\\\n\\midrule\ntanh & +1.20 {[}0.90, 1.50] $\\uparrow$"
    )
    assert expected in actual


def test_wide_latex_table_puts_intervals_below_estimates_without_parbox():
    table = pd.DataFrame({"Name": ["Tanh"]} | dict.fromkeys("ABCD", GAP_CELL))
    source = to_latex_table(table)
    assert "parbox" not in source and source.count(r"\toprule") == 1
    estimates, intervals = source.partition("\\midrule\n")[2].splitlines()[:2]
    assert estimates.startswith(r"Tanh & $-$10.85 $\downarrow$ & ")
    assert intervals.startswith(" & {[}$-$11.64, $-$10.05] & ")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("_f_ 50% $ & {y} \\x", r"\_f\_ 50\% \$ \& $\{$y$\}$ $\backslash$x"),
        ("Größe é σ Λ", r"Gr\"{o}\ss{}e \'{e} $\sigma$ $\Lambda$"),
        ("中 --out – −1 ▼", r"{[}U+4E2D] -{}-out {--} $-$1 $\downarrow$"),
    ],
)
def test_escape_latex_converts_special_characters(text, expected):
    assert escape_latex(text) == expected
