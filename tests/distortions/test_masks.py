"""Properties of the deletion, spike and noise masks."""

from decimal import Decimal
from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actstress.distortions import MASKS, sample_masks

WIDTHS = st.integers(2, 600)
SEEDS = st.integers(0, 10_000)
DECIMAL_LEVELS = st.integers(1, 1000).map(lambda thousandths: Decimal(thousandths) / 1000)
hypothesis_settings = settings(deadline=None, derandomize=True)


@hypothesis_settings
@given(st.sampled_from(list(MASKS)), DECIMAL_LEVELS, WIDTHS, st.integers(1, 20), SEEDS)
def test_masks_preserve_energy(name, level, width, max_draws, seed):
    masks = sample_masks(name, float(level), width, max_draws, seed)
    assert 1 <= len(masks) <= max_draws
    np.testing.assert_allclose(np.square(masks).sum(1), width)


@hypothesis_settings
@given(st.floats(1, 1.7e308), WIDTHS, SEEDS)
def test_noise_does_not_overflow_at_large_levels(level, width, seed):
    with np.errstate(over="raise", invalid="raise"):
        masks = sample_masks("noise", level, width, 4, seed)
    np.testing.assert_allclose(np.square(masks).sum(1), width)


@hypothesis_settings
@given(DECIMAL_LEVELS, WIDTHS, SEEDS)
def test_deletion_count_is_floor_of_decimal_level_times_width(level, width, seed):
    expected_count = min(int(level * width), width - 1)
    masks = sample_masks("deletion", float(level), width, 16, seed)
    assert len(masks) == min(16, comb(width, expected_count))
    assert ((masks == 0).sum(1) == expected_count).all()
    assert len(np.unique(masks[masks > 0])) == 1


def test_deletion_count_avoids_floating_point_rounding():
    assert int(90 * 0.7) == 62
    assert (sample_masks("deletion", 0.7, 90, 1, 0) == 0).sum() == 63


@hypothesis_settings
@given(DECIMAL_LEVELS, WIDTHS, SEEDS)
def test_spike_puts_level_fraction_of_energy_on_one_unit(level, width, seed):
    energy = np.square(sample_masks("spike", float(level), width, 16, seed))
    actual_counts = np.isclose(energy, float(level * width), rtol=1e-12).sum(1)
    expected_count = width if level * width == 1 else 1  # at level 1 / width, all units are equal
    assert (actual_counts == expected_count).all()


@pytest.mark.parametrize("name", MASKS)
def test_mask_at_level_zero_is_identity(name):
    assert sample_masks(name, 0, 10, 16, 3).tolist() == [[1] * 10]


@pytest.mark.parametrize(("name", "level"), [("spike", 0.5), ("deletion", 0.9), ("deletion", 0.1)])
def test_masks_are_enumerated_when_fewer_than_max_draws_exist(name, level):
    masks = sample_masks(name, level, 10, 16, 0)
    assert len(masks) == len(np.unique(masks, axis=0)) == 10


def test_draw_uses_same_numbers_at_all_levels():
    mild_masks = {name: sample_masks(name, 0.3, 50, 8, 1) for name in MASKS}
    severe_masks = {name: sample_masks(name, 0.6, 50, 8, 1) for name in MASKS}
    assert (severe_masks["deletion"][mild_masks["deletion"] == 0] == 0).all()
    assert (mild_masks["spike"].argmax(1) == severe_masks["spike"].argmax(1)).all()
    np.testing.assert_allclose(
        np.diff(np.log(severe_masks["noise"])), 2 * np.diff(np.log(mild_masks["noise"]))
    )


def test_noise_is_log_normal_and_deletion_is_uniform():
    assert np.log(sample_masks("noise", 2, 5000, 4, 0)).std(1) == pytest.approx(2, rel=0.05)
    assert (sample_masks("deletion", 0.3, 30, 4000, 0) == 0).mean(0) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("name", MASKS)
def test_masks_depend_on_seed_but_not_on_max_draws(name):
    masks = sample_masks(name, 0.5, 50, max_draws=3, seed=7)
    assert (masks == sample_masks(name, 0.5, 50, max_draws=16, seed=7)[:3]).all()
    assert (masks != sample_masks(name, 0.5, 50, max_draws=3, seed=8)).any()
