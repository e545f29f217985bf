"""Verdicts on claims, and the margins that they are tested against."""

from collections.abc import Iterable

SUPPORTED = "supported"
CONTRADICTED = "contradicted"
INCONCLUSIVE = "inconclusive"
MIXED = "mixed"
NOT_TESTED = "not tested"

# Testing against a margin lets a narrow interval around zero contradict a claim.
MIN_EFFECT_PERCENT = 20  # the smallest relative change that counts as an effect
MIN_LOOP_POINTS = 10  # the smallest excess repetition, in percentage points, that counts as a loop
# The smallest rise in a phrase's probability, in percentage points, that more copies must cause.
MIN_REINFORCEMENT_POINTS = 5


def sign_to_verdict(sign: float) -> str:
    """Judge the claim that a difference is positive from its test's `sign`, or NaN if untested."""
    return {1.0: SUPPORTED, -1.0: CONTRADICTED, 0.0: INCONCLUSIVE}.get(sign, NOT_TESTED)


def combine_verdicts(verdicts: Iterable[str]) -> str:
    """Judge a claim from the `verdicts` on its sub-claims, ignoring those that were not tested."""
    unique_verdicts = set(verdicts) - {NOT_TESTED}
    if MIXED in unique_verdicts or {SUPPORTED, CONTRADICTED} <= unique_verdicts:
        return MIXED
    if CONTRADICTED in unique_verdicts:
        return CONTRADICTED
    if len(unique_verdicts) > 1:
        return INCONCLUSIVE
    return next(iter(unique_verdicts), NOT_TESTED)
