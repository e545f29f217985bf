"""Format the tables that compare a run with the article's claims and published accuracies."""

import re

import pandas as pd

from actstress.replication.claims import CLAIMS
from actstress.reporting.formatting import (
    MISSING_TEXT,
    format_estimate,
    format_interval,
    format_number,
    format_p_value,
)
from actstress.reporting.names import get_activation_labels

RATIO_CLAIM_NUMBER = 5  # its effects are ratios of SDs, so they get no plus sign


def build_claims_table(claims: pd.DataFrame) -> pd.DataFrame:
    """Format the result of `judge_claims`, with one row per claim."""
    rows = []
    for claim_number, claim_rows in claims.groupby("claim"):
        is_signed = claim_number != RATIO_CLAIM_NUMBER
        effects = [
            f"{_label_activations(row['quantity'])}: {format_estimate(row, signed=is_signed)}"
            for _, row in claim_rows.iterrows()
        ]
        rows.append(
            {
                "No.": str(claim_number),
                "Claim": CLAIMS[claim_number],
                "Verdict": claim_rows["verdict"].iloc[0],
                "Effect [95% interval]": "; ".join(effects),
                "Holm p": format_p_value(claim_rows["p_holm"].iloc[0]),
            }
        )
    return pd.DataFrame(rows)


def build_published_table(published: pd.DataFrame) -> pd.DataFrame:
    """Format the result of `compare_published`, with one row per published accuracy."""
    return pd.DataFrame(
        {
            "Distortion": row.distortion,
            "Level": f"{row.level:g}",
            "Activation": _label_activations(row.activation),
            "Published": format_number(row.published),
            "Reproduced": format_number(row.reproduced),
            "Plausible range": format_interval(row.range_low, row.range_high),
            "Agrees": {True: "yes", False: "no", None: MISSING_TEXT}[row.agrees],
        }
        for row in published.itertuples()
    )


def _label_activations(text: str) -> str:
    """Replace the keys of the article's activations in `text` with their labels."""
    labels = get_activation_labels(["gelu", "relu", "tanh"])
    return re.sub("|".join(labels), lambda match: labels[match[0]], text)
