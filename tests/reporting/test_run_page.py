"""Tests of a run's report, on scores with known means."""

import json
import re

import pandas as pd
import pytest

from actstress.config.overrides import load_params
from actstress.experiments.run import run_pipeline
from tests.synthetic import create_data_info
from tests.tex import assert_latex_compiles, needs_tex

GELU = {"clean": 92, "spike": 70, "noise": 50}
TANH = {"clean": 91.2, "spike": 76, "noise": 50}
CHANCE_LEVEL = {"clean": 61, "spike": 60, "noise": 60}  # the majority class is 60%

pytestmark = pytest.mark.usefixtures("captured_figures")


@pytest.fixture
def read_page(tmp_path):
    return lambda: (tmp_path / "reports/README.md").read_text("utf-8")


def test_run_page_starts_with_finding_and_summary_table(
    write_synthetic_report, read_page, tmp_path
):
    report = write_synthetic_report({"relu": GELU | {"spike": 65}, "tanh": TANH, "gelu": GELU})
    assert report.finding == (
        "Tanh is more robust than GELU in 1 of 2 comparisons under stress, and less robust in "
        "none. The rest are undecided. On clean data, its accuracy is lower by 0.8 points. "
        "Its drop from clean is smaller in 2 of 2 comparisons, and larger in none."
    )
    assert read_page().splitlines()[2] == f"**{report.finding}**"
    assert "| Tanh | −0.8 ▼ | +6.0 ▲ | +0.0 ? |" in read_page().partition("![")[0]
    assert "−0.8 ▼ +6.0 ▲ +0.0 ?" in str(report)
    assert "| ReLU − GELU |" in read_page() and "−5.00" in read_page()
    metrics = json.loads((tmp_path / "reports/metrics.json").read_text())
    assert metrics["tanh"] == {"clean": 91.2, "stressed": 63}
    claims = pd.read_csv(tmp_path / "reports/tables/claims.csv").set_index("claim")
    assert claims["verdict"].loc[:3].tolist() == ["supported", "supported", "inconclusive"]
    assert 4 not in claims.index


def test_run_finding_selects_activation_with_decided_gap(write_synthetic_report):
    report = write_synthetic_report(
        {"relu": GELU, "silu": GELU, "tanh": GELU | {"spike": 61}, "gelu": GELU}
    )
    assert report.finding.startswith("Tanh is less robust than GELU in 1 of 2")


def test_run_page_ranks_nothing_when_all_at_chance_level(
    write_synthetic_report, read_page, captured_figures
):
    report = write_synthetic_report(
        {"tanh": CHANCE_LEVEL | {"clean": 62.5, "spike": 62}, "gelu": CHANCE_LEVEL}
    )
    assert report.finding.startswith("The networks learned nothing")
    assert "at 62.5%, Tanh does not clearly beat guessing (60.0%)" in read_page()
    assert not any(
        text in read_page() for text in ("▲", "Tanh − GELU", "claims", "differences.png")
    )
    assert "differences" not in captured_figures


def test_run_summary_omits_chance_level_activation(write_synthetic_report, read_page):
    report = write_synthetic_report(
        {"gelu": GELU | {"spike": 30}, "relu": CHANCE_LEVEL, "tanh": TANH | {"spike": 31}}
    )
    assert report.finding.startswith("Tanh is more robust") and "ReLU" not in str(report)
    assert "ReLU does not clearly beat guessing" in read_page()


@pytest.mark.parametrize(
    ("majority", "expected"), [(60, (60, "majority class")), (None, (50, "chance"))]
)
def test_accuracy_figure_draws_majority_baseline(
    majority, expected, write_synthetic_report, captured_figures
):
    write_synthetic_report({"gelu": GELU}, data=create_data_info(majority=majority))
    guide_label = captured_figures["accuracy"].axes[0].texts[0]
    assert (guide_label.xy[1], guide_label.get_text()) == expected


def test_run_page_shows_claims_only_when_testable(write_synthetic_report, read_page):
    write_synthetic_report({"silu": TANH, "gelu": GELU})
    assert "claim" not in read_page().lower()
    write_synthetic_report({"tanh": TANH, "gelu": GELU}, "train.batch_size=512")
    assert "claims hold?" in read_page() and "figures replicate?" in read_page()
    assert "not the article's" not in read_page()
    overrides = "train.epochs=60", "distortions.noise.levels=[0, 1]"
    write_synthetic_report({"tanh": TANH, "gelu": GELU}, *overrides, site="post_norm")
    assert (
        "not the article's:\n\n    train.epochs = 60\n    evaluate.sites = post_norm\n"
        "    distortions.noise.levels = [0, 1]\n"
    ) in read_page()
    assert "figures replicate?" not in read_page()


@pytest.mark.parametrize("override", ["model.width=32", "data.name=fashion_mnist"])
def test_run_page_omits_claims_for_other_network_or_data(
    override, write_synthetic_report, read_page
):
    write_synthetic_report({"tanh": TANH, "gelu": GELU}, override)
    assert "claim" not in read_page().lower()


def test_run_page_states_generated_test_split(write_synthetic_report, read_page):
    write_synthetic_report({"gelu": GELU})
    assert "held out" not in read_page()
    write_synthetic_report(
        {"gelu": GELU}, data=create_data_info(split={"test_share": 0.2, "seed": 0})
    )
    assert "20% of each class was held out at random, with seed 0" in read_page()


def test_run_page_avoids_word_mask_for_hardware_faults(
    write_synthetic_report, read_page, captured_figures
):
    accuracies = {"clean": 90, "quantize": 80, "bitflip": 70, "int8": 75}
    write_synthetic_report(
        {"silu": accuracies}, "distortions.int8={function: bitflip, format: int8}"
    )
    assert "mask" not in read_page().partition("## Settings")[0]
    assert [axes.get_xscale() for axes in captured_figures["accuracy"].axes] == [
        "linear",
        "symlog",
        "symlog",
    ]


@needs_tex
def test_run_latex_tables_compile(write_synthetic_report, tmp_path):
    extra_accuracies = {"deletion": 40, "jitter": 3, "quantize": 80, "bitflip": 70}
    gelu = GELU | extra_accuracies
    tanh = TANH | extra_accuracies | {"jitter": 60}
    write_synthetic_report({"gelu_approx": gelu, "tanh": tanh, "gelu": gelu})
    tables = [path.read_text() for path in (tmp_path / "reports/tables").glob("*.tex")]
    assert len(tables) == 6
    assert_latex_compiles(tables, tmp_path)


def test_run_page_ranks_nothing_against_chance_level_baseline(write_synthetic_report, read_page):
    assert "scores alone" in write_synthetic_report({"gelu": CHANCE_LEVEL, "tanh": TANH}).finding
    assert "| Tanh | 91.2 | 76.0 | 50.0 |" in read_page()
    assert "Tanh − GELU" not in read_page()


def test_levels_table_matches_csv_values(write_synthetic_report, tmp_path):
    write_synthetic_report(
        {"gelu": GELU, "tanh": TANH | {"spike": 70.2}}, "distortions.spike.levels=[0, 0.5]"
    )
    query = "activation == 'tanh' and distortion == 'spike' and level == 0.5"
    (row,) = pd.read_csv(tmp_path / "reports/summary.csv").query(query).itertuples()
    (gap,) = pd.read_csv(tmp_path / "reports/tables/differences.csv").query(query).itertuples()
    assert 0.001 < gap.p_holm != gap.p
    assert (
        f"| Spike | 0.5 | Tanh | 70.20 | {row.sd:.2f} | [{row.ci_low:.2f}, {row.ci_high:.2f}] "
        f"| {row.p10:.2f} | +0.20 [{gap.ci_low:.2f}, {gap.ci_high:.2f}] "
        f"| {gap.p_holm:.3f} |"
    ) in (tmp_path / "reports/tables/levels.md").read_text()


def test_run_page_counts_agreeing_published_accuracies(write_synthetic_report, read_page):
    write_synthetic_report({"gelu": {"clean": 92.84, "spike": 20}}, seeds=10)
    assert "**1 of 5 published figures lie within" in read_page()
    assert re.search(r"\| 92.84 \| 92.84 \| .* \| yes \|", read_page())
    assert re.search(r"\| 91.48 \| 20.00 \| .* \| no \|", read_page())


def test_accuracy_intervals_are_clipped_to_percent_range(write_synthetic_report):
    report = write_synthetic_report({"gelu": {"clean": 99.7, "spike": 0.3}}, seeds=2)
    for table in (report.summary, report.robustness):
        assert (table["ci_low"].min(), table["ci_high"].max()) == (0, 100)


def test_holm_family_is_each_table_of_ranked_activations(write_synthetic_report, tmp_path):
    report = write_synthetic_report(
        {"relu": CHANCE_LEVEL, "silu": GELU, "tanh": TANH, "gelu": GELU}
    )
    assert len(re.findall("[▲▼?]", (tmp_path / "reports/tables/answer.md").read_text())) == 2 * 3
    for tests, family_size in ((report.robustness_differences, 2 * 3), (report.differences, 2 * 9)):
        assert (tests["p_holm"] / tests["p"]).max() == pytest.approx(family_size)
        assert tests["p_holm"].isna().equals(tests["activation"] == "relu")


def test_run_page_omits_params_overridden_by_model_kind_and_data_file(
    npz_path, read_page, tmp_path
):
    overrides = [f"data.file={npz_path}", "activations=[gelu]", "train={seeds: 2, epochs: 1}"]
    overrides += ["model.kind=plugins.networks.post_norm_mlp", "model.init=he", "evaluate.masks=1"]
    run_pipeline(load_params(overrides=overrides), tmp_path)
    assert "model: {kind: plugins.networks.post_norm_mlp, init: he}" in read_page()
    assert not re.search(
        r"width:? 10|depth|LayerNorm|norm cancels|name: mnist|sources", read_page()
    )
    assert "name: mnist" not in (tmp_path / "reports/params.yaml").read_text()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], "The MLP has width 10, depth 1 and LayerNorm. A spike amplifies one unit. Noise"),
        (["model.bottleneck=4"], "The MLP has depth 1, bottleneck 4 and LayerNorm."),
    ],
)
def test_run_page_describes_effective_network(
    overrides, expected, write_synthetic_report, read_page
):
    write_synthetic_report({"gelu": GELU}, *overrides)
    assert expected in read_page()
