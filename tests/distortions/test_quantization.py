"""Each scheme of `quantize` against torchao or torch, on values and on weights."""

from importlib import import_module

import pytest
import torch
from torch import nn

from actstress import UserError, sensitivity, stress
from actstress.distortions.params import validate_distortion
from actstress.distortions.sampler import DistortionSampler
from actstress.distortions.schemes import SCHEMES
from actstress.distortions.small_floats import E2M1, E2M3, E4M3, round_to_format_
from actstress.distortions.statistics import UnitStatistics

VALUE_CASES = [
    ("per_tensor", 8),
    ("per_tensor", 3),
    ("dynamic", 8),
    ("dynamic", 4),
    ("fp8", 8),
    ("mx", 8),
    ("mx", 6),
    ("mx", 4),
    ("nvfp4", 4),
]
WEIGHT_CASES = [*VALUE_CASES, ("group", 4), ("group", 8)]


def import_torchao(module_name):
    pytest.importorskip("torchao")
    return import_module(f"torchao.{module_name}")


def create_value(*shape, seed=0):
    """Return heavy-tailed numbers, so that blocks and rows have different scales."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator) * torch.randn(shape, generator=generator).exp()


def quantize_reference(rows, scheme, bit_width, max_magnitude=None):
    """Quantize the float32 `rows` [rows, elements] with torchao or torch."""
    width = rows.shape[1]
    max_magnitude = rows.abs().max() if max_magnitude is None else max_magnitude
    # torchao needs whole blocks. Repeating the last element changes no block's range.
    rows = torch.cat([rows, rows[:, -1:].expand(-1, -width % 128)], 1).contiguous()
    max_code = 2 ** (bit_width - 1) - 1
    if scheme == "per_tensor":
        scale = (max_magnitude / max_code).item()
        result = torch.fake_quantize_per_tensor_affine(rows, scale, 0, -max_code - 1, max_code)
    elif scheme == "dynamic" and bit_width == 8:
        torchao = import_torchao("quantization")
        result = torchao.Int8Tensor.from_hp(rows, torchao.PerRow()).dequantize()
    elif scheme == "dynamic":
        torchao = import_torchao("quantization")
        block, limits = (1, rows.shape[1]), (torch.int8, -max_code - 1, max_code)
        grid = torchao.choose_qparams_affine(rows, torchao.MappingType.SYMMETRIC, block, *limits)
        codes = torchao.quantize_affine(rows, block, *grid, *limits)
        result = torchao.dequantize_affine(codes, block, *grid, *limits)
    elif scheme == "group":
        utils = import_torchao("quantization.quant_primitives")
        block, limits = (1, 128), (torch.int32, 0, 2**bit_width - 1)
        grid = utils._choose_qparams_affine_tinygemm(
            rows, utils.MappingType.ASYMMETRIC, block, *limits
        )
        codes = utils._quantize_affine_tinygemm(rows, block, *grid, *limits)
        result = utils._dequantize_affine_tinygemm(codes, block, *grid, *limits)
    elif scheme == "fp8":
        torchao = import_torchao("quantization")
        result = torchao.Float8Tensor.from_hp(rows, granularity=torchao.PerRow()).dequantize()
    elif scheme == "mx":
        dtype = {8: torch.float8_e4m3fn, 6: "fp6_e2m3", 4: torch.float4_e2m1fn_x2}[bit_width]
        mx = import_torchao("prototype.mx_formats.mx_tensor")
        result = mx.MXTensor.to_mx(rows, dtype, 32).dequantize(torch.float32)
    else:
        nvfp4 = import_torchao("prototype.mx_formats.nvfp4_tensor")
        scale = nvfp4.per_tensor_amax_to_scale(max_magnitude)
        result = nvfp4.NVFP4Tensor.to_nvfp4(rows, per_tensor_scale=scale).dequantize(torch.float32)
    return result[:, :width]


def quantize_value(value, scheme, bit_width, clean_value=None):
    distortion = SCHEMES[scheme].distortion
    sampler = DistortionSampler(distortion, bit_width, 4, 0, value.shape[-1], value.device)
    statistics = UnitStatistics.from_value(value if clean_value is None else clean_value)
    return sampler.apply_draw(value, 0, lambda: statistics)


def capture_stressed(model, inputs, site, scheme, bit_width, read, batch_size=None):
    """Return `read(outputs)` for each batch's quantized pass through `stress`."""
    captured = []

    def capture(outputs, targets):
        captured.append(read(outputs).clone())
        return 0.0

    batches = [(batch, torch.zeros(len(batch))) for batch in inputs.split(batch_size or 100)]
    entry = {"levels": [bit_width], "scheme": scheme}
    stress(model, batches, site, {"quantize": entry}, metric=capture)
    return captured[-len(batches) * 2 :][1::2]


@pytest.mark.parametrize(
    ("format", "exponent_bits"), [(E4M3, 4), (E2M3, 2), (E2M1, 2)], ids=["E4M3", "E2M3", "E2M1"]
)
def test_round_to_format_equals_reference_on_every_half_and_its_neighbors(format, exponent_bits):
    halves = torch.arange(-(2**15), 2**15).short().view(torch.float16).float()
    halves = halves[~halves.isnan()]  # includes every tie, and both infinities
    value = torch.cat([halves, halves.nextafter(0 * halves + 1e9), halves.nextafter(-halves)])
    value = value[~value.isnan()]
    clamped = value.clamp(-format.max_value, format.max_value)
    if format is E4M3:
        expected = clamped.to(torch.float8_e4m3fn).float()
    else:
        utils = import_torchao("prototype.custom_fp_utils")
        codes = utils._f32_to_floatx_unpacked(clamped, exponent_bits, format.mantissa_bits)
        expected = utils._floatx_unpacked_to_f32(codes, exponent_bits, format.mantissa_bits)
    assert round_to_format_(value, format).equal(expected)


@pytest.mark.parametrize("width", [5, 70, 128])
@pytest.mark.parametrize(("scheme", "bit_width"), VALUE_CASES)
def test_scheme_equals_reference_on_values(scheme, bit_width, width):
    value = create_value(20, 3, width)
    value[0, 0] *= 1e-7
    clean_value = value[:2]  # has a smaller range, so that calibrated schemes saturate
    original = value.clone()
    expected = quantize_reference(value.flatten(0, 1), scheme, bit_width, clean_value.abs().max())
    assert quantize_value(value, scheme, bit_width, clean_value).flatten(0, 1).equal(expected)
    assert value.equal(original)


def create_conv1d():
    return pytest.importorskip("transformers.pytorch_utils").Conv1D(6, 150)


# The layer, its input, the parameter, and a function that views it as [rows, elements].
WEIGHT_LAYOUTS = {
    "linear": (lambda: nn.Linear(150, 6), torch.ones(2, 150), "weight", lambda x: x),
    "convolution": (
        lambda: nn.Conv2d(17, 6, 3),
        torch.ones(2, 17, 3, 3),
        "weight",
        lambda x: x.flatten(1),
    ),
    "transposed convolution": (
        lambda: nn.ConvTranspose2d(17, 6, 3),
        torch.ones(2, 17, 1, 1),
        "weight",
        lambda x: x.transpose(0, 1).flatten(1),
    ),
    "Conv1D": (create_conv1d, torch.ones(2, 150), "weight", lambda x: x.T),
    "embedding": (lambda: nn.Embedding(6, 150), torch.arange(6), "weight", lambda x: x),
    "bias": (lambda: nn.Linear(2, 150), torch.ones(2, 2), "bias", lambda x: x[None]),
    "norm": (lambda: nn.LayerNorm(150), create_value(2, 150), "weight", lambda x: x[None]),
}


@pytest.mark.parametrize("layout", WEIGHT_LAYOUTS)
@pytest.mark.parametrize(("scheme", "bit_width"), WEIGHT_CASES)
def test_scheme_equals_reference_on_weights(scheme, bit_width, layout):
    create_layer, inputs, parameter_name, to_rows = WEIGHT_LAYOUTS[layout]
    model = nn.Sequential(create_layer())
    weight = getattr(model[0], parameter_name).requires_grad_(False)
    original = create_value(*weight.shape)
    weight.copy_(original)
    site = f"0:{parameter_name}"
    (actual,) = capture_stressed(model, inputs, site, scheme, bit_width, lambda _: weight)
    expected = quantize_reference(to_rows(original), scheme, bit_width)
    tolerance = 1e-5 if scheme == "group" else 0  # torchao stores the offset of the middle code
    torch.testing.assert_close(to_rows(actual), expected, rtol=0, atol=tolerance)
    assert weight.equal(original)


@pytest.mark.parametrize("batch_size", [2, 6])
@pytest.mark.parametrize(("scheme", "bit_width"), VALUE_CASES)
def test_scheme_scales_channels_first_values_along_channels(scheme, bit_width, batch_size):
    model = nn.Sequential(nn.MaxPool2d(1), nn.BatchNorm2d(40), nn.ReLU()).eval()
    inputs = create_value(6, 40, 3, 5)
    rows = model(inputs).detach().movedim(1, -1).flatten(0, 2)
    batches = capture_stressed(model, inputs, "2", scheme, bit_width, lambda x: x, batch_size)
    actual = torch.cat(batches).movedim(1, -1).flatten(0, 2)
    is_nonzero = rows.any(1)  # torchao's FP8 divides by zero in the others
    assert actual[is_nonzero].equal(quantize_reference(rows, scheme, bit_width)[is_nonzero])


@pytest.mark.parametrize(("scheme", "bit_width"), VALUE_CASES)
def test_scheme_shares_no_scale_between_stacked_networks(scheme, bit_width, device):
    # Units before examples in memory, and two projections per unit, as before a gated activation.
    value = (create_value(3, 40, 9) * torch.tensor([1e-2, 1, 70])[:, None, None]).to(device).mT
    sampler = DistortionSampler(SCHEMES[scheme].distortion, bit_width, 4, [0, 1, 2], 20, device)
    statistics = UnitStatistics.from_value(value, stacked=True)
    (actual,) = sampler.apply_draw(value, slice(0, 4), lambda: statistics)
    expected = torch.stack([quantize_value(network, scheme, bit_width) for network in value])
    assert actual.cpu().equal(expected.cpu())


@pytest.mark.parametrize(("scheme", "bit_width"), WEIGHT_CASES)
def test_scheme_keeps_zero_blocks_exact(scheme, bit_width):
    value = create_value(3, 200)
    value[0] = value[1, :128] = 0
    actual = quantize_value(value, scheme, bit_width)
    assert actual.isfinite().all()
    assert not actual[value == 0].any()
    assert not quantize_value(0 * value, scheme, bit_width).any()


@pytest.mark.parametrize("number", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize(("scheme", "bit_width"), WEIGHT_CASES)
def test_non_finite_element_affects_only_its_block(scheme, bit_width, number):
    clean_value = create_value(3, 200)
    value = clean_value.clone()
    value[1, 0] = number
    actual = quantize_value(value, scheme, bit_width, clean_value)
    block_size = {"per_tensor": 1, "nvfp4": 16, "mx": 32, "group": 128}.get(scheme, 200)
    is_outside = torch.ones_like(value, dtype=torch.bool)
    is_outside[1, :block_size] = False
    assert actual[is_outside].equal(quantize_value(clean_value, scheme, bit_width)[is_outside])
    if SCHEMES[scheme].distortion.needs_statistics and not value[1, 0].isnan():
        max_magnitude = clean_value.abs().max().item()
        # Signed integers have one more code below 0 than above it.
        max_code = 2 ** (bit_width - 1) - 1
        has_extra_code = scheme == "per_tensor" and number < 0
        expected = max_magnitude * (max_code + has_extra_code) / max_code
        assert actual[1, 0].abs().item() == pytest.approx(expected)
    else:
        assert actual[1, 0].isnan()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("scheme", "bit_width"), VALUE_CASES)
def test_half_precision_value_is_quantized_in_float32(scheme, bit_width, dtype):
    value = create_value(8, 70).to(dtype)
    expected = quantize_reference(value.float(), scheme, bit_width).to(dtype)
    assert quantize_value(value, scheme, bit_width).equal(expected)


def test_dynamic_does_not_overflow_float16():
    value = torch.tensor([[-65504, 1]], dtype=torch.float16)
    assert quantize_value(value, "dynamic", 4).tolist() == [[-65504, 0]]


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [("group", (0, 3, 4, 6, 8)), ("fp8", (0, 8)), ("MX", (0, 4, 6, 8)), ("nvfp4", (0, 4))],
)
def test_default_levels_are_those_of_the_scheme(scheme, expected):
    assert validate_distortion("quantize", {"scheme": scheme}).levels == expected


def test_params_without_scheme_serialize_without_it():
    assert validate_distortion("quantize", {"levels": [8]}).model_dump() == {"levels": (8,)}


@pytest.mark.parametrize(
    ("name", "entry", "message"),
    [
        ("quantize", {"scheme": "mx", "levels": [3]}, r"scheme mx\) level 3 .* \[0, 8, 6, 4\]"),
        ("low", {"function": "quantize", "scheme": "fp8", "levels": [4]}, r"low .* \[0, 8\]"),
        ("quantize", {"scheme": "mxfp4"}, "quantize.scheme: .*mxfp4"),
        ("bitflip", {"scheme": "mx"}, "only quantize has a scheme"),
        ("mine", {"function": "plugins.drop", "scheme": "mx"}, "only quantize has a scheme"),
    ],
)
def test_validate_distortion_rejects_invalid_scheme(name, entry, message):
    with pytest.raises(UserError, match=message):
        validate_distortion(name, entry)


def test_scheme_formats_name_by_bit_width_and_site_kind():
    assert SCHEMES["mx"].format_name(4.0) == SCHEMES["mx"].format_name(4, True) == "MXFP4"
    assert SCHEMES["dynamic"].format_name(8) == "int8 per token"
    assert SCHEMES["dynamic"].format_name(8, is_weight=True) == "int8 per channel"


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(40, 48), nn.GELU(), nn.Linear(48, 48), nn.GELU(), nn.Linear(48, 5)
    ).requires_grad_(False)


@pytest.mark.parametrize("function", [stress, sensitivity])
def test_group_rejects_value_site(function, model):
    with pytest.raises(UserError, match="only to weights, but site '1' is a value"):
        function(model, [create_value(4, 40)], "1", {"quantize": {"scheme": "group"}})


def test_sensitivity_applies_group_only_to_default_weight_sites(model):
    table = sensitivity(model, [create_value(4, 40)], distortions={"quantize": {"scheme": "group"}})
    assert set(table["site"]) == {"0:weight", "2:weight", "4:weight"}


@pytest.mark.parametrize(("scheme", "bit_width"), WEIGHT_CASES)
def test_sensitivity_tracks_measured_divergence(scheme, bit_width, model, device):
    inputs = torch.randn(512, 40).to(device)
    model = model.to(device)
    clean_log_probs = model(inputs).double().log_softmax(1)

    def compute_kl(logits, targets):
        return (targets.exp() * (targets - logits.double().log_softmax(1))).sum(1)

    sites = ["0:weight", "4:weight"] if scheme == "group" else ["1", "2:weight"]
    distortions = {"quantize": {"levels": [bit_width], "scheme": scheme}}
    expected = stress(model, [(inputs, clean_log_probs)], sites, distortions, metric=compute_kl)
    actual = sensitivity(model, inputs.split(200), sites, distortions)
    assert (expected.iloc[:, -1] > 0).all()
    assert actual["kl"].tolist() == pytest.approx(expected.iloc[:, -1].tolist(), rel=0.2)
