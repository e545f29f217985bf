"""The tests of each explanation's predictions, and of claims 6 to 9.

Each table of tests is one Holm family. A prediction holds if its mean is significantly above its
`null`.
"""

from itertools import product
from types import SimpleNamespace

import pandas as pd
from scipy.stats import linregress

from actstress.statistics.estimates import compute_group_means
from actstress.statistics.paired_tests import compute_paired_differences
from actstress.statistics.scores import compute_robustness_scores
from actstress.statistics.verdicts import combine_verdicts, sign_to_verdict
from studies.evidence import (
    KEY_COLUMNS,
    MASK_NAMES,
    POST_ACTIVATION,
    PRE_NORM,
    Evidence,
    compute_gap,
    filter_rows,
    run_paired_tests,
    subtract_scores,
)
from studies.params import (
    ESTIMATES_FILE,
    GRADIENT_NORMS_PATH,
    REWRITES_FILE,
    SHAPES_FILE,
    UNITS_FILE,
)
from studies.when.analysis import compute_gap_change

TEST_SET_ERROR_POINTS = 0.26  # the sampling error of an accuracy on the test set
# Each bounded activation, and an unbounded one that equals it near zero.
UNBOUNDED_COUNTERPARTS = {
    "hardtanh": "identity",
    "tanh": "asinh",
    "relu1": "relu",
    "gelu_capped": "gelu",
}
# The share of Tanh's lead over GELU under spikes against which claim 6 is tested.
MIN_LEAD_SHARE = 0.5
BOUND_TEST_LABELS = {
    "hardtanh": "Hardtanh",
    "gelu_capped": "capped GELU",
    "relu1": "ReLU1",
    "asinh": "asinh",
}
UNIT_ARMS = ("units_10", "units_32", "units_128")
# The deep networks with all three remedies for vanishing gradients, and those with only one.
ALL_REMEDY_ARMS = [
    f"{init}+{norm}+residual" for init in ("xavier", "orthogonal") for norm in ("layer", "rms")
]
SINGLE_REMEDY_ARMS = ["xavier+none", "orthogonal+none", "pytorch+layer", "pytorch+none+residual"]
ESTIMATE_ARMS = [
    f"map_{width}{rate_suffix}" for width in (10, 32, 128) for rate_suffix in ("_slow", "", "_fast")
]


def analyze_causes(evidence: Evidence) -> SimpleNamespace:
    """Run every test of this study. Each attribute is a table, named as its file in the report."""
    activation_scores = evidence.compute_scores("roster")
    bound_gaps = pd.concat(
        compute_gap(activation_scores, bounded, unbounded).assign(pair=f"{bounded} − {unbounded}")
        for bounded, unbounded in UNBOUNDED_COUNTERPARTS.items()
    )
    networks = _join_scores_and_estimates(evidence)
    concentrations = _read_unit_measure(evidence, "concentration", *UNIT_ARMS)
    return SimpleNamespace(
        shape=_run_shape_tests(evidence, activation_scores),
        offset=_run_offset_tests(evidence, activation_scores),
        centred_fading=run_paired_tests(
            compute_gap_change(compute_gap(evidence.compute_scores("centred")))
        ),
        sparsity=_run_sparsity_tests(evidence),
        rewrites=run_paired_tests(_compute_rewrite_gaps(evidence), "rewrite"),
        networks=networks,
        estimate=_compare_estimates(networks),
        bounds=run_paired_tests(filter_rows(bound_gaps, measure=MASK_NAMES), "pair"),
        bound_parts=_run_bound_tests(activation_scores),
        spread=run_paired_tests(compute_gap(concentrations, "gelu", "tanh")),
        depth=_run_depth_tests(evidence),
        one_remedy=run_paired_tests(_subtract_shallow_scores(evidence, *SINGLE_REMEDY_ARMS)),
        hybrid=_run_hybrid_tests(evidence),
        first_layer=run_paired_tests(
            compute_gap(evidence.compute_scores("first_layer"), "gelu-tanh", "tanh")
        ),
    )


def compute_verdicts(causes: SimpleNamespace) -> dict[str | int, str]:
    """Return the verdict on each explanation, by name, and on each claim, by number."""
    tests_by_hypothesis: dict[str | int, pd.DataFrame] = {
        "shape": causes.shape,
        "offset": causes.offset,
        "sparsity": causes.sparsity,
        6: causes.bound_parts,
        7: filter_rows(causes.spread, epochs=12),
        8: causes.depth,
        9: causes.hybrid,
    }
    return {
        hypothesis: combine_verdicts(tests["sign"].map(sign_to_verdict))
        for hypothesis, tests in tests_by_hypothesis.items()
    }


def compute_mean_gaps(networks: pd.DataFrame) -> pd.DataFrame:
    """Average the Tanh − GELU gaps in `value` and `estimate` over seeds, per `KEY_COLUMNS`."""
    scores = networks.set_index(["activation", *KEY_COLUMNS, "seed"])[["value", "estimate"]]
    gaps = scores.loc["tanh"] - scores.loc["gelu"]
    return gaps.groupby(KEY_COLUMNS, sort=False).mean().reset_index()


def _run_prediction_tests(predictions: dict[str, tuple[pd.DataFrame, float]]) -> pd.DataFrame:
    """Test each prediction's per-seed values against its null. Its name is the column `part`."""
    tables = [values.assign(part=name, null=null) for name, (values, null) in predictions.items()]
    return run_paired_tests(pd.concat(tables), "part", "null", null="null")


def _read_unit_measure(evidence: Evidence, measure: str, *arms: str) -> pd.DataFrame:
    """Read one measure from `UNITS_FILE`, and add the `site` column that pairing needs."""
    unit_measures = evidence.read_run_tables(UNITS_FILE, *arms)
    return filter_rows(unit_measures, measure=measure).assign(site=POST_ACTIVATION)


def _run_shape_tests(evidence: Evidence, activation_scores: pd.DataFrame) -> pd.DataFrame:
    """Test that `likeness`, computed without training, ranks the activations by robustness."""
    shapes = evidence.read_run_tables(SHAPES_FILE, "roster")[
        ["activation", "epochs", "measure", "likeness"]
    ]
    seed_groups = activation_scores.merge(shapes).groupby([*KEY_COLUMNS, "seed"], sort=False)
    correlation_matrices = seed_groups[["likeness", "value"]].corr("spearman")
    correlations = correlation_matrices["value"].xs("likeness", level=-1).reset_index()
    early_scores = filter_rows(activation_scores, epochs=12, measure=MASK_NAMES)
    return _run_prediction_tests(
        {
            "rank correlation with the roster's scores": (correlations, 0.5),
            "Tanh − Mish": (compute_gap(early_scores, "tanh", "mish"), 0),
            "Mish − GELU": (compute_gap(early_scores, "mish", "gelu"), 0),
            "GELU − squared ReLU": (compute_gap(early_scores, "gelu", "relu_squared"), 0),
        }
    )


def _run_offset_tests(evidence: Evidence, activation_scores: pd.DataFrame) -> pd.DataFrame:
    """Test that unit means grow in training, and that Tanh stays ahead if masks preserve them."""
    offsets = _read_unit_measure(evidence, "offset", "units_10")
    offset_growth = compute_paired_differences(
        filter_rows(offsets, epochs=60), filter_rows(offsets, epochs=12), ["activation"]
    )
    centered_gaps = compute_gap(
        filter_rows(evidence.compute_scores("centred"), epochs=60, measure=MASK_NAMES)
    )
    centering_effects = subtract_scores(centered_gaps, compute_gap(activation_scores), "arm")
    return _run_prediction_tests(
        {
            "growth of the means in Tanh": (filter_rows(offset_growth, activation="tanh"), 0),
            "growth of the means in GELU": (filter_rows(offset_growth, activation="gelu"), 0),
            "Tanh − GELU under centred masks": (centered_gaps, 0),
            "that, less the gap under plain masks": (centering_effects, 0),
        }
    )


def _run_sparsity_tests(evidence: Evidence) -> pd.DataFrame:
    """Test that GELU beats Tanh in a wide layer, and that a sparser Tanh matches GELU."""
    scores = filter_rows(evidence.compute_scores("shifted"), measure=["spike", "noise"])
    sparsity = _read_unit_measure(evidence, "sparsity", "shifted")
    return _run_prediction_tests(
        {
            "GELU − Tanh": (compute_gap(scores, "gelu", "tanh"), 0),
            "sparse Tanh − Tanh": (compute_gap(sparsity, "tanh_shifted", "tanh"), 0),
            "sparse Tanh − GELU": (
                compute_gap(scores, "tanh_shifted", "gelu"),
                -TEST_SET_ERROR_POINTS,
            ),
        }
    )


def _compute_rewrite_gaps(evidence: Evidence) -> pd.DataFrame:
    """Compute the Tanh − GELU gap as trained, with 1 added to Tanh, and with both centered."""
    level_scores = evidence.read_run_tables(REWRITES_FILE, "rewritten", "rewritten_wide")
    scores = compute_robustness_scores(level_scores.rename(columns={"accuracy": "value"}))
    rewrite_pairs = {
        "as trained": ("as trained", "as trained"),
        "Tanh + 1": ("plus one", "as trained"),
        "both centred": ("centred", "centred"),
    }
    tables = []
    for name, (tanh_rewrite, gelu_rewrite) in rewrite_pairs.items():
        tanh_scores = filter_rows(scores, activation="tanh", rewrite=tanh_rewrite)
        gelu_scores = filter_rows(scores, activation="gelu", rewrite=gelu_rewrite)
        tables.append(subtract_scores(tanh_scores, gelu_scores).assign(rewrite=name))
    return pd.concat(tables)


def _join_scores_and_estimates(evidence: Evidence) -> pd.DataFrame:
    """Return each network's measured robustness score as `value`, with its `estimate`."""
    level_estimates = evidence.read_run_tables(ESTIMATES_FILE, *ESTIMATE_ARMS).query("level > 0")
    level_estimates = level_estimates.rename(columns={"distortion": "measure"})
    keys = [*KEY_COLUMNS, "activation", "seed"]
    estimates = compute_group_means(level_estimates, keys, "agreement")
    return evidence.compute_scores(*ESTIMATE_ARMS).merge(
        estimates.rename(columns={"value": "estimate"})
    )


def _compare_estimates(networks: pd.DataFrame) -> pd.DataFrame:
    """Compare the estimated with the measured robustness, for each `site` and `mask`.

    Returns:
        The `correlation` over networks; the `r_squared` and `slope` of the measured gap regressed
        on the estimated gap; and the decrease in each from epoch 3 to 60, as `fading` and
        `estimated_fading`.
    """
    mean_gaps = compute_mean_gaps(networks)
    rows = []
    for site, mask_name in product((PRE_NORM, POST_ACTIVATION), MASK_NAMES):
        scores = filter_rows(networks, site=site, measure=mask_name)
        gaps = filter_rows(mean_gaps, site=site, measure=mask_name)
        gaps_by_epoch = gaps.groupby("epochs")[["value", "estimate"]].mean()
        gap_decrease = gaps_by_epoch.loc[3] - gaps_by_epoch.loc[60]
        regression = linregress(gaps["estimate"], gaps["value"])
        rows.append(
            {
                "site": site,
                "mask": mask_name,
                "correlation": scores["estimate"].corr(scores["value"]),
                "r_squared": regression.rvalue**2,
                "slope": regression.slope,
                "fading": gap_decrease["value"],
                "estimated_fading": gap_decrease["estimate"],
            }
        )
    return pd.DataFrame(rows)


def _run_bound_tests(activation_scores: pd.DataFrame) -> pd.DataFrame:
    """Test claim 6: that a bound is sufficient for Tanh's lead under spikes, and necessary.

    The column `share` is the mean lead of the tested `activation` over GELU, in percent of Tanh's.
    """
    scores = filter_rows(activation_scores, epochs=12, measure="spike")
    tanh_leads = compute_gap(scores)
    thresholds = tanh_leads.assign(value=MIN_LEAD_SHARE * tanh_leads["value"])
    predictions: dict[str, tuple[pd.DataFrame, float]] = {}
    shares = []
    for activation, label in BOUND_TEST_LABELS.items():
        leads = compute_gap(scores, activation)
        if activation in UNBOUNDED_COUNTERPARTS:
            part = f"enough: {label} gets over half"
            predictions[part] = subtract_scores(leads, thresholds), 0
        else:
            part = f"needed: {label} gets under half"
            predictions[part] = subtract_scores(thresholds, leads), 0
        shares.append(100 * leads["value"].mean() / tanh_leads["value"].mean())
    details = pd.DataFrame(
        {"part": list(predictions), "activation": list(BOUND_TEST_LABELS), "share": shares}
    )
    return _run_prediction_tests(predictions).merge(details)


def _run_depth_tests(evidence: Evidence) -> pd.DataFrame:
    """Test claim 8: with all three remedies, a deep Tanh network has no vanishing gradient."""
    directory = evidence.get_score_directory(
        GRADIENT_NORMS_PATH.parent.name, evidence.params.gradients
    )
    log_norms = filter_rows(pd.read_csv(directory / GRADIENT_NORMS_PATH.name), activation="tanh")
    # Each group holds log₁₀ of the gradient norm at the first layer, then at the last.
    network_groups = log_norms.groupby(["arm", "seed"], sort=False)["value"]
    log_ratios = (network_groups.first() - network_groups.last()).reset_index()
    log_ratios = log_ratios.assign(epochs=0, site=PRE_NORM, measure="gradient")
    remedied_ratios = filter_rows(log_ratios, arm=ALL_REMEDY_ARMS)
    baseline_ratios = filter_rows(log_ratios, arm="xavier+none")
    remedy_effects = subtract_scores(remedied_ratios, baseline_ratios, "arm")
    return _run_prediction_tests(
        {
            "all three remedies": (remedied_ratios, -1),
            "that, less Xavier's weights alone": (remedy_effects, 0),
            "deep − shallow": (_subtract_shallow_scores(evidence, "xavier+layer+residual"), -1),
        }
    )


def _subtract_shallow_scores(evidence: Evidence, *arms: str) -> pd.DataFrame:
    """Subtract the shallow Tanh network's scores from those of `arms`, paired by seed."""
    shallow_scores = filter_rows(evidence.compute_scores("shallow"), activation="tanh")
    return subtract_scores(evidence.compute_scores(*arms), shallow_scores, "arm")


def _run_hybrid_tests(evidence: Evidence) -> pd.DataFrame:
    """Test claim 9: GELU with a Tanh bottleneck has GELU's accuracy and Tanh's robustness."""
    clean_gaps = compute_gap(evidence.compute_scores("many_seeds"), "gelu-tanh", "gelu")
    mask_scores = filter_rows(evidence.compute_scores("bottleneck"), measure=MASK_NAMES)
    return _run_prediction_tests(
        {
            "hybrid − GELU, on clean data": (clean_gaps, -TEST_SET_ERROR_POINTS),
            "hybrid − GELU": (compute_gap(mask_scores, "gelu-tanh", "gelu"), 0),
            "hybrid − Tanh": (compute_gap(mask_scores, "gelu-tanh", "tanh"), -1),
        }
    )
