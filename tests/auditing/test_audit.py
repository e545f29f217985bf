"""Tests of `actstress.audit`: layer ranking, bit flips and the clamp recommendation."""

import itertools
import json
import pkgutil
from copy import deepcopy
from functools import partial

import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from torch import nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import resnet18

import actstress
from actstress.auditing import sampling
from actstress.auditing.magnitudes import MagnitudeHistogram
from actstress.injection.sites import find_activation_sites
from actstress.support.errors import UserError
from tests.auditing.bottleneck import (
    CLASS_COUNT,
    UNITS_PER_CLASS,
    WIDTH,
    build_bottleneck_model,
    create_batches,
)
from tests.auditing.test_sampling import sample_examples
from tests.injection.test_sensitivity import TokensFirstModel
from tests.synthetic import capture_figures
from tests.tex import assert_latex_compiles, needs_tex

JITTER_ONLY = {"distortions": {"jitter": [0.25]}}  # keyword arguments for a fast audit


class ScaledGradient(nn.Identity):
    """An identity whose gradient is 1,000 times too small."""

    def forward(self, x):
        return x.detach() + (x - x.detach()) / 1000


class StopGradient(nn.Identity):
    def forward(self, x):
        return x.detach()


class BigramModel(nn.Sequential):
    """A per-token model with the keyword inputs of a Transformers model."""

    def forward(self, input_ids, attention_mask):
        return super().forward(input_ids)


class StatefulMultiplier(nn.Identity):
    """Multiplies by a power of two that depends on its number of calls."""

    def __init__(self):
        super().__init__()
        self.register_buffer("call_count", torch.zeros(()))

    def forward(self, x):
        self.call_count = (self.call_count + 1) % 4
        return x * 2**self.call_count


class StatefulDivider(StatefulMultiplier):
    """The inverse of `StatefulMultiplier`."""

    def forward(self, x):
        self.call_count = (self.call_count + 1) % 4
        return x / 2**self.call_count


def build_outlier_model(hidden_layer_count=9):
    """Build an MLP in which `8:weight` is the weight most sensitive to quantisation.

    It has outliers on an input that is always 0, which widen its quantisation step.
    """
    torch.manual_seed(0)
    model = nn.Sequential()
    for _ in range(hidden_layer_count):
        model.extend([nn.Linear(16, 16), nn.ELU()])
        nn.init.orthogonal_(model[-2].weight, 1.1)
    model[6].weight.data[0] = 0
    model[6].bias.data[0] = 0
    model[8].weight.data[:, 0] = 8
    return model.append(nn.Linear(16, 5))


def build_magnitude_model():
    """Build a bottleneck model that separates class 3 from class 2 by magnitude alone."""
    model = build_bottleneck_model()
    model[-1] = nn.Linear(WIDTH, CLASS_COUNT)
    reduction = torch.eye(CLASS_COUNT).repeat(UNITS_PER_CLASS, 1).T / UNITS_PER_CLASS
    model[-1].weight.data = reduction[[0, 1, 2, 2]]
    model[-1].weight.data[3] *= 2
    model[-1].bias.data = torch.tensor([0, 0, 0, -5.0])
    return model


def create_magnitude_loader(labels):
    """Return a loader of one-hot inputs, in which class 3 is class 2 scaled by 10."""
    scales = torch.where(labels == 3, 10, 1)[:, None]
    inputs = torch.eye(CLASS_COUNT)[labels.clamp(max=2)] * scales
    return DataLoader(TensorDataset(inputs, labels), 32)


@pytest.fixture(scope="module")
def bottleneck_audit(tmp_path_factory):
    """The report and output directory of one audit, with Markdown characters in both names."""
    output_directory = tmp_path_factory.mktemp("audit") / "my *report*"
    report = actstress.audit(
        build_bottleneck_model(),
        iter(create_batches(400)),
        output_directory,
        distortions={"deletion": [0.5], "quantize": [8, 2]},
        name="a_*bottleneck* net",
    )
    return report, output_directory


@pytest.fixture
def run_audit(tmp_path, monkeypatch):
    """`actstress.audit`, writing to `tmp_path` without figures."""
    capture_figures(monkeypatch)
    return partial(actstress.audit, out=tmp_path)


def test_audit_ranks_bottleneck_first(bottleneck_audit):
    report, output_directory = bottleneck_audit
    deletion_rows = report.layers.query("distortion == 'deletion'").set_index("site")
    assert deletion_rows.loc["3", "rank"] == 1
    assert deletion_rows.loc["3", "ci_low"] < 50 < deletion_rows.loc["3", "ci_high"]
    assert deletion_rows.loc[["1", "5"], "mean"].tolist() == [0, 0]
    assert deletion_rows.loc["1", "ci_high"] == pytest.approx(100 * (1 - 0.025 ** (1 / 32)))
    assert len(report.layers.query("kind == 'weights'")) == 4 * 2
    page = (output_directory / "README.md").read_text()
    assert page.startswith(r"# Audit of a\_\*bottleneck\* net")
    assert "| 50% of units lost | 3 |" in page
    assert (output_directory / "figures/fragility.png").exists()
    assert page.index("figures/flips.png") < page.index("figures/fragility.png")


def test_unlabelled_audit_draws_mask_per_example_and_reports_binomial_interval(run_audit):
    identical_inputs = torch.eye(CLASS_COUNT)[[1] * 24]  # so that only their masks differ
    report = run_audit(
        build_bottleneck_model(), [identical_inputs], sites="3", distortions={"deletion": [0.5]}
    )
    changed_count = int(report.scores["changed"].gt(0).sum())
    assert changed_count == 6  # six masks are drawn twice each, and three delete the class's unit
    expected = [100 * bound for bound in binomtest(changed_count, 12).proportion_ci()]
    assert report.layers.loc[0, ["ci_low", "ci_high"]].tolist() == pytest.approx(expected)


@needs_tex
def test_audit_latex_tables_compile(bottleneck_audit, tmp_path):
    _, output_directory = bottleneck_audit
    assert_latex_compiles(
        [path.read_text() for path in output_directory.glob("tables/*.tex")], tmp_path
    )


def test_audit_estimates_all_layers_injects_six_and_keeps_worst_unquantized(run_audit, device):
    model = build_outlier_model().to(device)
    report = run_audit(model, [torch.randn(200, 16)], distortions={"quantize": [8]})
    weight_rows = report.layers.query("kind == 'weights'")
    assert weight_rows["estimate"].count() == 10
    assert weight_rows["kl"].count() == 6
    assert weight_rows.set_index("rank").loc[1, "site"] == "8:weight"
    assert sorted(weight_rows["rank"]) == list(range(1, 11))
    assert report.agreement["ratio"].between(0.8, 1.25).all()
    precision_row = report.precision.set_index("kind").loc["weights"]
    assert precision_row["keep"].startswith("8:weight, ")
    assert precision_row["helps"]
    assert precision_row["kl_kept"] < precision_row["kl"] / 10


@pytest.mark.parametrize(("layer_index", "layer"), [(10, ScaledGradient()), (19, StopGradient())])
def test_audit_with_wrong_or_missing_gradients_injects_all_layers(run_audit, layer_index, layer):
    model = build_outlier_model().insert(layer_index, layer)
    report = run_audit(model, [torch.randn(200, 16)], distortions={"quantize": [8]})
    weight_rows = report.layers.query("kind == 'weights'").set_index("rank")
    assert weight_rows["kl"].count() == 10
    assert weight_rows.loc[1, "site"] == "8:weight"
    is_gradient_missing = isinstance(layer, StopGradient)
    assert ("The reason: the output has no gradient" in report.html) == is_gradient_missing


@pytest.mark.filterwarnings("ignore:excluded 2")
def test_audit_estimates_other_layers_of_pruned_model_and_injects_pruned_one(run_audit):
    model = build_outlier_model()
    prune.l1_unstructured(model[2], "weight", 0.5)
    report = run_audit(model, [torch.randn(64, 16)], distortions={"quantize": [8]})
    weight_rows = report.layers.query("kind == 'weights'").set_index("site")
    assert weight_rows.index[weight_rows["estimate"].isna()].tolist() == ["2:weight_orig"]
    assert weight_rows.loc["2:weight_orig", "kl"] > 0


def test_audit_of_float64_model_ignores_masked_class(run_audit):
    model = build_outlier_model().double()
    model[-1].bias.data[0] = -torch.inf
    report = run_audit(model, [torch.randn(64, 16).double()], distortions={"quantize": [16]})
    assert report.formats["kl"].max() < 1e-3
    assert report.formats["changed"].max() < 10


def test_audit_injects_bit_flips_without_gradient_estimate(run_audit):
    distortions = {"bitflip": [1e-3], "jitter": [1]}
    report = run_audit(build_bottleneck_model(), create_batches(64), distortions=distortions)
    counts = report.layers.groupby("distortion")[["estimate", "kl"]].count()
    assert counts.to_numpy().tolist() == [[0, 3], [3, 3]]


def test_clamp_recommendation_depends_on_format(run_audit):
    options = {"sites": ["1", "5"], **JITTER_ONLY}
    model = build_bottleneck_model()
    float_report = run_audit(model, create_batches(200), format="float32", **options)
    int_report = run_audit(model, create_batches(200), format="int8", **options)
    flips = float_report.flips.query("kind == 'activations'")
    counts_by_bit = flips.groupby("bit")[["flips", "changed", "changed_clamped"]].sum()
    assert counts_by_bit.loc["top exponent", "changed"] > 30
    assert counts_by_bit.loc["mantissa", "changed"] == counts_by_bit["changed_clamped"].sum() == 0
    bit_counts = pd.Series({"sign": 1, "top exponent": 1, "other exponent": 7, "mantissa": 23})
    expected = 100 * (counts_by_bit["changed"] / counts_by_bit["flips"] * bit_counts / 32).sum()
    gains = float_report.caps.set_index("measure").loc[["single_bit", "clean"], "mean"]
    assert gains.tolist() == pytest.approx([expected, 0])
    assert float_report.finding.startswith("In float32")
    assert f"a prediction in {expected:.2g}% of cases, and in 0% with" in float_report.finding
    assert float_report.recommended == "clamp"
    assert "0 of 100 examples (95% upper bound: 3.7%)." in float_report.finding
    assert float_report.finding.endswith("Its limits were set on all 4 classes.")
    assert int_report.recommended is None
    assert set(int_report.flips["bit"]) == {"sign", "high three", "low four"}


def test_flip_counts_exclude_rounding_to_format(run_audit):
    model = nn.Sequential(nn.Linear(2, 500, bias=False), nn.ReLU(), nn.Linear(500, 2, bias=False))
    for weight in model.parameters():
        nn.init.eye_(weight)
    inputs = torch.tensor([[1.0, 1.0001]]).repeat(64, 1)  # equal in bfloat16, so argmax gives 0
    flips = run_audit(model, [inputs], format="bfloat16", **JITTER_ONLY).flips
    assert flips.query("site == '1' and bit == 'mantissa'")["changed"].item() <= 1


def test_flip_counts_list_non_finite_outputs_separately(run_audit):
    model = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2))
    nn.init.ones_(model[0].bias)  # 1.0 with its top exponent bit set is infinite
    flips = run_audit(model, [torch.zeros(40, 2)], **JITTER_ONLY).flips
    assert flips.query("site == '1'")["non_finite"].tolist() == [0, 40, 0, 0]


def test_audit_of_half_precision_model_uses_its_format(run_audit):
    model = build_bottleneck_model().bfloat16()
    data = [(inputs.bfloat16(), labels) for inputs, labels in create_batches(20)]
    assert run_audit(model, data, **JITTER_ONLY).finding.startswith("In bfloat16")
    with pytest.raises(UserError, match="`format` is 'float32', but the model holds bfloat16"):
        run_audit(model, data, format="float32")


@pytest.mark.parametrize("wrap_loader", [lambda loader: loader, iter])
def test_clamp_limits_cover_class_at_end_of_sorted_data(run_audit, wrap_loader, tmp_path):
    labels = torch.arange(3000).div(990, rounding_mode="floor")  # class 3 is the last 1%
    data = wrap_loader(create_magnitude_loader(labels))
    report = run_audit(build_magnitude_model(), data, **JITTER_ONLY)
    limits = json.loads((tmp_path / "defences.json").read_text())["defences"]["clamp"]["arguments"]
    assert limits["3"] == pytest.approx({"low": 0, "high": 20})
    assert "changed 0 of 512" in report.finding


def test_clamp_that_changes_one_clean_example_is_not_recommended(run_audit):
    loader = create_magnitude_loader(torch.cat([torch.arange(99) % 3, torch.tensor([3])]))
    reports = [
        run_audit(build_magnitude_model(), loader, seed=seed, **JITTER_ONLY) for seed in range(4)
    ]
    is_changed = ["changed 1 of 50" in report.finding for report in reports]
    assert 0 < sum(is_changed) < 4  # the seed decides whether the class 3 example is held out
    assert [report.recommended is None for report in reports] == is_changed


@pytest.mark.parametrize("example_count", [38, 200])  # under and over 5 held out per class
@pytest.mark.parametrize("is_labelled", [True, False])
def test_audit_with_unseen_class_recommends_no_clamp(run_audit, example_count, is_labelled):
    loader = create_magnitude_loader(torch.arange(example_count) % 3)
    data = loader if is_labelled else [inputs for inputs, _ in loader]
    report = run_audit(build_magnitude_model(), data, sites=["1", "5"], draws=8, **JITTER_ONLY)
    assert report.caps["sign"].iloc[0] == 1
    assert report.recommended is None
    assert "it may degrade unseen classes" in report.finding
    assert "set on only 3 of 4 classes" in report.finding
    assert ("as predicted" in report.finding) != is_labelled
    assert "Audit again with data of every class" in report.finding


def test_class_coverage_counts_only_selection_half(run_audit):
    labels = torch.cat([torch.arange(99) % 3, torch.tensor([3])])
    data = [(torch.eye(CLASS_COUNT)[labels], labels)]
    model = build_bottleneck_model()
    recommendations = set()
    for seed in range(4):
        sample = sample_examples(data, 100, seed)
        has_rare_class = any(3 in batch.targets for batch in sample.selection.iter_batches())
        report = run_audit(model, data, seed=seed, sites=["1", "5"], **JITTER_ONLY)
        assert report.recommended == ("clamp" if has_rare_class else None)
        recommendations.add(report.recommended)
    assert len(recommendations) == 2


@pytest.mark.parametrize(
    ("class_count", "is_labelled", "expected"),
    [(50, True, "clamp"), (50, False, "clamp"), (40, False, None)],
)
def test_audit_waives_class_coverage_only_for_language_model(
    run_audit, class_count, is_labelled, expected
):
    """Only 4 of the 50 tokens occur. With 40 outputs per token, the model is a tagger."""
    model = BigramModel(
        nn.Embedding(50, CLASS_COUNT), *build_bottleneck_model()[:-1], nn.Linear(WIDTH, class_count)
    )
    model[0].weight.data[:CLASS_COUNT] = torch.eye(CLASS_COUNT)
    readout = torch.eye(class_count, CLASS_COUNT).repeat(1, UNITS_PER_CLASS)
    model[-1].weight.data = readout / UNITS_PER_CLASS
    model[-1].bias.data.zero_()
    tokens = torch.randint(CLASS_COUNT, (128, 4), generator=torch.Generator().manual_seed(0))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    targets = tokens if is_labelled else None
    report = run_audit(model, [(inputs, targets)], sites=["2", "6"], **JITTER_ONLY)
    assert report.caps["sign"].iloc[0] == 1
    assert report.recommended == expected


def test_clamp_cost_counts_examples_not_pixels(run_audit):
    model = nn.Sequential(nn.Conv2d(1, 4, 1), nn.ReLU(), nn.Conv2d(4, 2, 1))
    report = run_audit(model, [torch.rand(64, 1, 8, 8)])
    assert "0 of 32 examples (95% upper bound: 10.9%)" in report.finding


def test_held_out_quantization_kl_scales_with_bit_count(run_audit):
    model = build_outlier_model()
    report = run_audit(model, [torch.randn(64, 16)], distortions={"quantize": [8, 16]})
    kl_8_bit, kl_16_bit = report.precision.query("kind == 'activations'").sort_values("level")["kl"]
    assert 2**15 < kl_8_bit / kl_16_bit < 2**17


def test_audit_flips_bits_at_sites_with_examples_on_second_axis(run_audit):
    flips = run_audit(TokensFirstModel(), [torch.randn(16, 3, 8)], **JITTER_ONLY).flips
    assert flips.query("kind == 'activations'")["flips"].tolist() == [8, 16, 32, 32]


def test_audit_with_single_class_recommends_no_clamp(run_audit):
    loader = create_magnitude_loader(torch.zeros(38).long())
    report = run_audit(build_bottleneck_model(), loader, sites=["1", "5"], draws=8, **JITTER_ONLY)
    assert report.caps["sign"].iloc[0] == 1
    assert report.recommended is None


def test_audit_averages_over_tokens_not_texts(run_audit, tmp_path):
    model = BigramModel(nn.Embedding(9, 8), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 9))
    tokens = torch.randint(9, (6, 20)).repeat_interleave(2, 0)  # so that the halves are equal
    lengths = torch.tensor([2, 20, 2, 20, 3, 2]).repeat_interleave(2)
    token_mask = torch.arange(20) < lengths[:, None]
    data = [{"input_ids": tokens, "attention_mask": token_mask, "labels": tokens}]
    distortions = {"quantize": [0, 2]}
    report = run_audit(model, data, sites="2", distortions=distortions, measure="loss")
    clean_loss, quantized_loss = actstress.stress(model, data, "2", distortions)["loss"]
    assert report.layers["mean"].item() == pytest.approx(quantized_loss - clean_loss, abs=1e-5)
    assert f"the clean loss is {clean_loss:.3f} nats" in (tmp_path / "README.md").read_text()


def test_audit_restores_model_state(run_audit):
    model = build_outlier_model()
    expected = deepcopy(model.state_dict())
    run_audit(model, [torch.randn(20, 16)])
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("flatten", [lambda x: x.flatten(1), lambda x: x.view(len(x), -1)])
def test_audit_of_convolutional_model_restores_kernel_storage(run_audit, flatten):
    class Model(nn.Sequential):
        def forward(self, x):
            return self[4](flatten(self[3](self[2](self[1](self[0](x))))))

    model = Model(nn.Conv2d(3, 64, 1), nn.ReLU(), nn.Conv2d(64, 128, 3), nn.ReLU())
    model.append(nn.Linear(512, 3))
    expected = [(weight.data_ptr(), weight.stride()) for weight in model.parameters()]
    report = run_audit(model, [torch.randn(4, 3, 4, 4)], **JITTER_ONLY)
    assert report.layers["kl"].gt(0).all()
    assert [(weight.data_ptr(), weight.stride()) for weight in model.parameters()] == expected


def test_find_activation_sites_judges_modules_by_behaviour_not_name():
    class Snake(nn.Module):
        def forward(self, x):
            return x + x.sin().square()

    class ActivationLogger(nn.Identity):
        pass

    model = nn.Sequential()
    for _ in range(2):
        model.extend([nn.Linear(3, 3), ActivationLogger(), Snake()])
    sites = find_activation_sites(model.append(nn.Linear(3, 2)), torch.ones(1, 3))
    assert [site.name for site in sites] == ["2", "5"]


def test_audit_truncates_infinite_stream_and_reports_it(run_audit, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_STREAM_EXAMPLES", 100)
    infinite_stream = (torch.rand(9, 4) for _ in itertools.count())
    report = run_audit(build_bottleneck_model(), infinite_stream, **JITTER_ONLY)
    assert "If the data is sorted" in report.html


def test_find_activation_sites_falls_back_to_layer_inputs():
    resnet_sites = find_activation_sites(resnet18(), torch.randn(1, 3, 32, 32))
    assert len(resnet_sites) == 9
    assert resnet_sites[0].name == "relu"
    assert resnet_sites[-1].name == "layer4.1.relu"
    linear_model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 3), nn.Linear(3, 2), nn.Sigmoid())
    linear_sites = find_activation_sites(linear_model, torch.ones(1, 2))
    assert [site.name for site in linear_sites] == ["1:input", "2:input"]


def test_largest_activations_do_not_carry_model_state_between_examples(run_audit):
    model = build_bottleneck_model()
    data = [torch.rand(8, CLASS_COUNT)]
    expected = 2 * run_audit(model, data, sites="3", **JITTER_ONLY).large["largest"]
    stateful_model = model.insert(0, StatefulMultiplier()).append(StatefulDivider())
    actual = run_audit(stateful_model, data, sites="4", **JITTER_ONLY).large["largest"]
    assert actual.equals(expected)


def test_magnitude_histogram_percentiles_pool_examples():
    histogram = MagnitudeHistogram()
    example_values = [torch.rand(1, 1000, 10) * scale for scale in (1, -1, 100)]
    for example_index, values in enumerate(example_values):
        histogram.add_values(values, example_index=example_index)
    for percent in (50, 90, 99.9):
        expected = torch.cat(example_values).abs().quantile(percent / 100).item()
        assert histogram.get_percentile(percent) == pytest.approx(expected, rel=0.003)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data": [torch.ones(1, 4)]}, "`data`: .*at least 2 examples.*got 1"),
        ({"data": [(torch.ones(5, 3, 4), torch.zeros(3).long())]}, "along the first axis"),
        ({"model": nn.Sequential(nn.Linear(4, 4))}, "`model`: found no hidden layer"),
        ({"distortions": {"spike": [0]}}, "`distortions`: spike needs a level above 0"),
        ({"measure": "f1"}, "unknown measure"),
        ({"format": "fp8"}, "unknown format"),
        ({"sites": "0:weight", **JITTER_ONLY}, "'0:weight'.*only quantises weights"),
        ({"sites": {"1": "[35]"}}, "`sites` is a mapping.*not as named groups"),
    ],
)
def test_audit_with_invalid_argument_raises_and_writes_no_report(overrides, message, tmp_path):
    arguments = {"model": build_bottleneck_model(), "data": create_batches(12), "out": tmp_path}
    with pytest.raises(UserError, match=message):
        actstress.audit(**arguments | overrides)
    assert not (tmp_path / "README.md").exists()


def test_subpackages_do_not_shadow_exported_names():
    module_names = {module.name for module in pkgutil.iter_modules(actstress.__path__)}
    assert "auditing" in module_names
    assert module_names.isdisjoint(actstress.__all__)


def test_unlabelled_audit_reports_output_error_and_omits_ineffective_levels(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 20), nn.ReLU(), nn.Linear(20, 4), nn.Sigmoid()
    )
    inputs = torch.randn(64, 6)
    report = actstress.audit(model, inputs.split(16), tmp_path, examples=64)
    assert report.layers.query("distortion == 'deletion'")["site"].tolist() == ["3"]
    actual = report.layers.query("site == '4:input'")["output_error"]
    expected = actstress.stress(model, [inputs], "3", {"quantize": [4, 8]})["output_error"]
    assert actual.tolist() == pytest.approx(expected.tolist(), rel=0.3)  # the audit scores half
    assert "Output error" in str(report)
