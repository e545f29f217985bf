"""The paired tests of Tanh against GELU. Each table is one Holm family."""

from types import SimpleNamespace

import pandas as pd

from studies.evidence import (
    MASK_NAMES,
    PRE_NORM,
    Evidence,
    compute_gap,
    filter_rows,
    run_paired_tests,
    subtract_scores,
)

ARM_LABELS = {
    "article": "10 units",
    "width_32": "32 units",
    "width_128": "128 units",
    "tuned": "tuned rates",
    "matched": "equal accuracy",
    "cosine": "cosine schedule",
    "no_norm_tuned": "no norm, tuned rates",
    "mlp": "MLP",
    "cnn": "CNN",
    "vit": "ViT",
}
WIDTH_LABELS = {  # keyed by arm
    **dict.fromkeys(["article", "faults", "faults_clamped", "grids"], "10 units"),
    "width_32": "32 units",
    **dict.fromkeys(["width_128", "wide_faults", "wide_faults_clamped", "grids_wide"], "128 units"),
    "width_512": "512 units",
}
WIDTH_ARMS = ("article", "width_32", "width_128")
# The arms that train 128 units at other learning rates, with five seeds.
WIDE_RATE_ARMS = {"map_128_slow": 0.001, "map_128_fast": 0.01}


def analyze_gaps(evidence: Evidence) -> SimpleNamespace:
    """Run every test of this study. Each attribute is a table, named as its file in the report."""

    def compute_gaps(*arms: str) -> pd.DataFrame:
        return compute_gap(evidence.compute_scores(*arms))

    return SimpleNamespace(
        training=run_paired_tests(compute_gaps("article")),
        fading=run_paired_tests(compute_gap_change(compute_gaps(*WIDTH_ARMS, "cosine"))),
        fair=run_paired_tests(compute_gaps("tuned", "matched", "cosine")),
        rates=run_paired_tests(_compute_shared_rate_gaps(evidence), "rate"),
        map=run_paired_tests(_compute_width_gaps(evidence)),
        norm=run_paired_tests(compute_gaps("no_norm_tuned")),
        clamp=run_paired_tests(_compute_clamp_differences(evidence), "comparison"),
        grids=run_paired_tests(_compute_quantizer_gaps(evidence), "bits"),
        architectures=run_paired_tests(compute_gaps("mlp", "cnn", "vit")),
        dynamic_tanh=run_paired_tests(compute_gap(evidence.compute_scores("vit"), "dyt", "gelu")),
    )


def compute_gap_change(gaps: pd.DataFrame) -> pd.DataFrame:
    """Subtract each mask's gap after 12 epochs from its gap after 60, paired by seed."""
    late_gaps = filter_rows(gaps, epochs=60, measure=MASK_NAMES)
    return subtract_scores(late_gaps, filter_rows(gaps, epochs=12), "epochs")


def _compute_shared_rate_gaps(evidence: Evidence) -> pd.DataFrame:
    """Compute the gaps before the norm, with both activations trained at the same `rate`."""
    narrow_scores = evidence.compute_candidate_scores("tuned").assign(arm="10 units")
    wide_scores = [
        evidence.compute_scores(arm).assign(arm="128 units", lr=lr)
        for arm, lr in WIDE_RATE_ARMS.items()
    ]
    scores = filter_rows(pd.concat([narrow_scores, *wide_scores]), site=PRE_NORM, epochs=[12, 60])
    return pd.concat(
        compute_gap(rows).assign(rate=lr)
        for (_, lr), rows in scores.groupby(["arm", "lr"], sort=False)
    )


def _compute_width_gaps(evidence: Evidence) -> pd.DataFrame:
    """Compute the gaps at each width. Under hardware faults, both networks are clamped."""
    mask_scores = evidence.compute_scores(*WIDTH_ARMS, "width_512")
    clamped_scores = evidence.compute_scores("faults_clamped", "wide_faults_clamped")
    hardware_scores = clamped_scores.query("measure != 'clean'")
    gaps = filter_rows(compute_gap(pd.concat([mask_scores, hardware_scores])), epochs=[12, 60])
    return gaps.replace({"arm": WIDTH_LABELS})


def _compute_clamp_differences(evidence: Evidence) -> pd.DataFrame:
    """Compare a clamp with a change to Tanh after 60 epochs. Each error rate is a `measure`."""

    def read_flip_scores(*arms: str) -> pd.DataFrame:
        scores = evidence.read_level_scores(*arms).query("level > 0")
        scores = filter_rows(scores, epochs=60, distortion="bitflip")
        measures = scores["level"].map(lambda level: f"1 in {round(1 / level):,}")
        return scores.assign(measure=measures).replace({"arm": WIDTH_LABELS})

    unclamped = read_flip_scores("faults", "wide_faults")
    clamped = read_flip_scores("faults_clamped", "wide_faults_clamped")
    comparisons = {
        "clamped GELU − GELU": subtract_scores(
            filter_rows(clamped, activation="gelu"), filter_rows(unclamped, activation="gelu")
        ),
        "Tanh − GELU": compute_gap(unclamped),
        "Tanh − GELU, both clamped": compute_gap(clamped),
    }
    return pd.concat(table.assign(comparison=name) for name, table in comparisons.items())


def _compute_quantizer_gaps(evidence: Evidence) -> pd.DataFrame:
    """Compute the gap at each number of `bits`, with each quantizer as a `measure`."""
    scores = evidence.read_level_scores("grids", "grids_wide").query("level > 0")
    scores = scores.replace({"arm": WIDTH_LABELS}).assign(measure=scores["distortion"])
    return pd.concat(
        compute_gap(rows).assign(bits=int(bits)) for bits, rows in scores.groupby("level")
    )
