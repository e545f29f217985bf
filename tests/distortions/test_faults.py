"""Hardware distortions, and how a sampler's draws depend on seeds, batches and devices."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import stats
from torch.ao.quantization import MinMaxObserver

from actstress.distortions import DISTORTIONS, Distortion
from actstress.distortions.params import validate_distortion
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.statistics import UnitStatistics
from actstress.support.errors import UserError

CPU = torch.device("cpu")
FORMATS = ["float32", "bfloat16", "float16", "int8"]
LEVEL_BY_DISTORTION = dict.fromkeys(DISTORTIONS, 0.5) | {
    "quantize": 3,
    "bitflip": 0.01,
    "single_bit": 2,
}
MAX_DRAWS = 4


@pytest.fixture
def value():
    """A site's value [3000 examples, 7 units]."""
    return 2 + 3 * torch.randn(3000, 7, generator=torch.Generator().manual_seed(0))


def apply_distortion(
    distortion,
    level,
    value,
    *,
    clean_value=None,
    seed=0,
    draw_index=0,
    offset=0,
    call_index=0,
    **options,
):
    """Apply one draw of a `Distortion`, or of a built-in name with its params `options`.

    The clean statistics are those of `clean_value`, which defaults to `value`.
    """
    if isinstance(distortion, str):
        distortion = validate_distortion(distortion, options).create_distortion(distortion)
    sampler = DistortionSampler(distortion, level, MAX_DRAWS, seed, value.shape[-1], value.device)
    statistics = UnitStatistics.from_value(value if clean_value is None else clean_value)
    return sampler.apply_draw(value, draw_index, lambda: statistics, offset, call_index)


def unpack_bits(value, format, max_magnitude):
    """Encode `value` in `format` with NumPy, and return its bits [elements, bits]."""
    if format == "int8":
        encoded = np.round(value.numpy() / max_magnitude * 127).astype(np.int8)
    elif format == "bfloat16":
        encoded = (value.bfloat16().float().numpy().view(np.uint32) >> 16).astype(np.uint16)
    else:
        encoded = value.numpy().astype(format)
    return np.unpackbits(encoded.reshape(-1, 1).view(np.uint8), axis=1)


def find_flipped_bits(original, distorted, format="float32"):
    """Return 1 for each bit that differs in `format`, [examples, units, bits]."""
    max_magnitude = original.abs().max().item()
    with np.errstate(invalid="ignore"):
        original_bits = unpack_bits(original, format, max_magnitude)
        distorted_bits = unpack_bits(distorted, format, max_magnitude)
    return (original_bits ^ distorted_bits).reshape(*original.shape, -1)


def test_merged_statistics_equal_statistics_of_all_values(value):
    value += torch.arange(7) + torch.linspace(0, 9, 3000)[:, None]
    first_statistics = UnitStatistics.from_value(value[:5])
    second_statistics = UnitStatistics.from_value(value[5:].view(5, -1, 7))
    actual = first_statistics.merge(second_statistics)
    torch.testing.assert_close(actual.mean, value.mean(0))
    assert actual.sd.item() == pytest.approx(value.std(correction=0).item())
    assert (actual.minimum, actual.maximum) == (value.min(), value.max())
    assert actual.high.equal(value.amax(0))


def test_jitter_adds_independent_normal_noise_scaled_by_site_sd(value):
    def extract_noise(level=0.5, **options):
        return (apply_distortion("jitter", level, value, **options) - value) / (level * value.std())

    noise = extract_noise()
    assert stats.kstest(noise.flatten(), "norm").pvalue > 0.01
    torch.testing.assert_close(extract_noise(level=2), noise, atol=1e-4, rtol=0)
    independent_noises = [
        extract_noise(draw_index=1),
        extract_noise(seed=1),
        extract_noise(call_index=1),
        extract_noise(offset=1),
        noise.roll(1, 0),
    ]
    correlations = torch.stack([noise, *independent_noises]).flatten(1).corrcoef()[0, 1:]
    assert correlations.abs().max() < 0.03


@pytest.mark.parametrize("shift", [0, 20, -20], ids=["around 0", "positive", "negative"])
@pytest.mark.parametrize("bit_width", [2, 4, 8])
def test_quantize_matches_torch_fake_quantize(bit_width, shift, value):
    clean_value = value[:20] + shift
    value = torch.cat([value + shift, 0 * value[:1]])
    max_code = 2**bit_width - 1
    observer = MinMaxObserver(quant_min=0, quant_max=max_code)
    observer(clean_value)
    scale, zero_point = observer.calculate_qparams()
    expected = torch.fake_quantize_per_tensor_affine(value, scale, zero_point.int(), 0, max_code)
    actual = apply_distortion("quantize", bit_width, value, clean_value=clean_value)
    torch.testing.assert_close(actual, expected)
    assert not actual[-1].any()  # the appended zeros stay exactly 0


@pytest.mark.parametrize("constant", [0, 1.5])
def test_quantize_preserves_constant_value(constant):
    value = torch.full((2, 3), float(constant))
    torch.testing.assert_close(apply_distortion("quantize", 4, value), value)


@pytest.mark.parametrize("format", FORMATS)
def test_single_bit_flips_one_uniformly_chosen_bit_per_example(format, value):
    if format != "int8":
        value = 2 + value.abs() / 10  # in this range, no single flip produces a NaN
    distorted = apply_distortion("single_bit", 1, value, format=format)
    flips = find_flipped_bits(value, distorted, format)
    assert (flips.sum((1, 2)) == 1).all()
    assert stats.chisquare(flips.sum(0).ravel()).pvalue > 0.001


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_uint8_without_flips_equals_static_quantization(dtype, value):
    value = value.to(dtype)
    actual = apply_distortion(
        "single_bit", 1, value, clean_value=value[:9], format="uint8", bits=[]
    )
    assert actual.equal(apply_distortion("quantize", 8, value, clean_value=value[:9]))


@pytest.mark.parametrize(
    ("name", "options", "xor_mask"), [("bitflip", {}, 255), ("single_bit", {"bits": [7]}, 128)]
)
def test_uint8_flips_bits_of_affine_code(name, options, xor_mask, value):
    value = value[:, :1]
    observer = MinMaxObserver()
    observer(value)
    scale, zero_point = observer.calculate_qparams()
    rounded = torch.fake_quantize_per_tensor_affine(value, scale, zero_point.int(), 0, 255)
    codes = (rounded / scale).round().long() + zero_point
    actual = apply_distortion(name, 1, value, format="uint8", **options)
    torch.testing.assert_close(actual, ((codes ^ xor_mask) - zero_point) * scale)


def test_single_bit_uses_requested_bits_and_flip_count(value):
    sign_flipped = apply_distortion("single_bit", 1, value, bits=[31])
    assert sign_flipped.abs().equal(value.abs())
    assert ((sign_flipped != value).sum(1) == 1).all()

    rounded = apply_distortion("single_bit", 1, value, bits=[], format="float16")
    assert rounded.equal(value.half().float())

    distorted = apply_distortion("single_bit", 3, value, bits=range(20))
    flip_counts = find_flipped_bits(value, distorted).sum((1, 2))
    assert set(flip_counts) == {1, 3}  # two flips of the same bit cancel
    assert flip_counts.mean() > 2.9


@pytest.mark.parametrize(
    ("name", "entry", "message"),
    [
        ("quantize", {"levels": [1]}, "from 2 to 24"),
        ("single_bit", {"format": "int8", "bits": [8]}, "contains 8, .* are 0 to 7"),
        ("bitflip", {"bits": [1]}, "only single_bit has bits"),
    ],
)
def test_validate_distortion_rejects_invalid_entry(name, entry, message):
    with pytest.raises(UserError, match=message):
        validate_distortion(name, entry)


@pytest.mark.parametrize("probability", [1e-3, 0.05])
@pytest.mark.parametrize("format", FORMATS)
def test_bitflip_flips_bits_independently_with_probability(format, probability, value):
    distorted = apply_distortion("bitflip", probability, value, format=format)
    is_nan = distorted.isnan().numpy()
    flips = find_flipped_bits(value, distorted, format)[~is_nan]  # a cast may change a NaN's bits
    element_count, bit_width = flips.shape
    sampling_error = 4.5 * np.sqrt(probability / element_count)
    nan_exclusion_bias = probability * is_nan.mean() * bit_width
    np.testing.assert_allclose(flips.mean(0), probability, atol=sampling_error + nan_exclusion_bias)
    expected_variance = bit_width * probability * (1 - probability)
    assert flips.sum(1).var() == pytest.approx(expected_variance, rel=0.25)


def test_bitflip_flips_all_or_no_bits_at_extreme_probabilities(value):
    actual_words = apply_distortion("bitflip", 1, value.T).numpy().view(np.uint32)
    assert (actual_words == ~value.T.numpy().view(np.uint32)).all()
    assert apply_distortion("bitflip", 1e-300, value).equal(value)


# Distortions of the input need images or a model: see test_corruptions.py and test_attacks.py.
LAYER_DISTORTIONS = [name for name, value in DISTORTIONS.items() if not value.acts_on_input]


@pytest.mark.parametrize("name", LAYER_DISTORTIONS)
def test_draw_is_independent_of_batching_and_device(name, value, device):
    level = LEVEL_BY_DISTORTION[name]
    original = value.clone()
    expected = apply_distortion(name, level, value)
    assert value.equal(original)
    assert not expected.equal(value)
    value = value.to(device)
    batches = [
        apply_distortion(name, level, value[start:stop], clean_value=value, offset=7 * start)
        for start, stop in pairwise([0, 1, 1234, 3000])
    ]
    actual = torch.cat(batches).cpu()
    torch.testing.assert_close(actual, expected, equal_nan=True, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("name", LAYER_DISTORTIONS)
def test_stacked_draws_equal_single_seed_draws(name, value):
    level = LEVEL_BY_DISTORTION[name]
    stacked_value = value.view(3, 1000, 7)
    distortion = validate_distortion(name, {}).create_distortion(name)
    sampler = DistortionSampler(distortion, level, MAX_DRAWS, [5, 6, 7], 7, CPU)
    statistics = UnitStatistics.from_value(stacked_value, stacked=True)
    actual = sampler.apply_draw(stacked_value, slice(0, MAX_DRAWS), lambda: statistics, offset=70)
    assert len(actual) == sampler.draw_count == (1 if name in ("quantize", "prune") else MAX_DRAWS)
    draw_index = sampler.draw_count - 1
    expected = apply_distortion(
        name, level, stacked_value[1], seed=6, draw_index=draw_index, offset=70
    )
    torch.testing.assert_close(actual[draw_index, 1], expected, equal_nan=True)


def test_plugin_gets_new_numbers_per_request(value):
    def sum_two_requests(value, level, draw):
        """Put per-element numbers in the fraction, and per-unit flags in the thousands."""
        return draw.uniform() + 1000 * (draw.uniform((draw.units,)) < level)

    distortion = Distortion(sum_two_requests)
    first_batch = apply_distortion(distortion, 0.5, value)
    second_batch = apply_distortion(distortion, 0.5, value, offset=value.numel())
    assert stats.kstest((first_batch % 1).flatten(), "uniform").pvalue > 0.01
    assert (first_batch > 9).equal(second_batch > 9)
    assert not first_batch.equal(second_batch)


def test_plugin_with_wrong_output_shape_is_rejected(value):
    with pytest.raises(
        UserError, match=r"must return a tensor of .* shape, \(3000, 7\); got \(7,\)"
    ):
        apply_distortion(Distortion(lambda value, level, draw: value[0]), 1, value)


def test_plugin_torch_generator_is_seeded_per_draw_and_restored(value):
    distortion = Distortion(lambda value, level, draw: torch.rand_like(value))
    original_state = torch.get_rng_state()
    first_result = apply_distortion(distortion, 1, value)
    assert apply_distortion(distortion, 1, value).equal(first_result)
    for options in ({"draw_index": 1}, {"seed": 1}, {"offset": 7}):
        assert not apply_distortion(distortion, 1, value, **options).equal(first_result)
    assert torch.get_rng_state().equal(original_state)
