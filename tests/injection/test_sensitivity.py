"""`sensitivity`. For a small fault, its first-order estimate must match what injection measures."""

import gc
from copy import deepcopy

import pandas as pd
import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import kl_div, linear

import actstress
from actstress.support.errors import UserError

KEY_COLUMNS = ["site", "distortion", "level"]
SMALL_DISTORTIONS = {"noise": [0.01], "jitter": [0.01], "quantize": [9]}
MASK_COUNT = 4
RELATIVE_TOLERANCE = 0.2


class SharedTensorModel(nn.Module):
    """Calls a module twice, reads a weight outside its module, and reads a value by an alias."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(5, 8)
        self.shared = nn.Linear(8, 8)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        alias = self.first(x)
        hidden = self.relu(alias)
        return linear(self.shared(self.shared(hidden) + hidden) + alias, self.first.weight.T)


class TokensFirstModel(nn.Module):
    """A transformer whose hidden values have the shape [tokens, examples, units]."""

    def __init__(self):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(8, 2, 16, activation=nn.GELU())
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.block(x.transpose(0, 1))[0])


class LstmClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 8, batch_first=True)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        _, (final_state, _) = self.lstm(x)
        return self.head(final_state[0])


class FrozenBackboneModel(nn.Module):
    def __init__(self, disable_gradients):
        super().__init__()
        self.backbone = create_mlp()[:2]
        self.head = create_mlp()[2:]
        self.disable_gradients = disable_gradients

    def forward(self, x):
        with self.disable_gradients():
            features = self.backbone(x)
        return self.head(features.clone())


class RunningSum(nn.Identity):
    total = 0

    def forward(self, x):
        self.total = x + self.total
        return self.total


class Detach(nn.Identity):
    def forward(self, x):
        return x.detach()


class MoveToSecondGpu(nn.Module):
    def forward(self, x):
        return x.to("cuda:1")


def create_mlp():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(6, 12), nn.ReLU(inplace=True), nn.Linear(12, 9), nn.Tanh(), nn.Linear(9, 5)
    )


def get_logits(outputs):
    return getattr(outputs, "logits", outputs)


def measure_kl_by_injection(model, inputs, sites, token_mask):
    """Return the mean KL divergence under `SMALL_DISTORTIONS`, indexed by the `KEY_COLUMNS`."""

    def compute_kl(outputs, clean_log_probabilities):
        log_probabilities = get_logits(outputs).cpu().double().log_softmax(-1)
        terms = kl_div(
            log_probabilities, clean_log_probabilities.cpu(), reduction="none", log_target=True
        )
        kl = terms.sum(-1)
        return kl if token_mask is None else kl[token_mask]

    model.eval()
    with torch.no_grad():
        clean_outputs = model(**inputs) if isinstance(inputs, dict) else model(inputs)
    data = [(inputs, get_logits(clean_outputs).double().log_softmax(-1))]
    scores = actstress.stress(model, data, sites, SMALL_DISTORTIONS, MASK_COUNT, metric=compute_kl)
    return scores.groupby(KEY_COLUMNS)["score"].mean()


def assert_matches_injection(model, inputs, sites=None, token_mask=None):
    """Compare each estimated KL divergence with injection, and return the sites' names."""
    estimates = actstress.sensitivity(model, [inputs], sites, SMALL_DISTORTIONS, MASK_COUNT)
    site_names = list(estimates["site"].unique())
    expected = measure_kl_by_injection(model, inputs, sites or site_names, token_mask)
    ratios = estimates.set_index(KEY_COLUMNS)["kl"] / expected
    assert ratios.between(1 - RELATIVE_TOLERANCE, 1 + RELATIVE_TOLERANCE).all(), ratios
    return site_names


def test_default_sites_are_activations_and_weights(device):
    model = create_mlp().to(device)
    site_names = assert_matches_injection(model, torch.randn(400, 6).to(device))
    assert site_names == ["1", "3", "0:weight", "2:weight", "4:weight"]


def test_kl_matches_injection_for_frozen_convolutional_model():
    torch.manual_seed(0)
    body = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten()
    model = nn.Sequential(*body, nn.Linear(36, 5)).requires_grad_(False)
    assert_matches_injection(model, torch.randn(400, 2, 5, 5), ["0:input", "2", "0:weight"])


def test_kl_sums_changes_over_calls_and_tied_weights_before_squaring():
    torch.manual_seed(0)
    sites = {name: name for name in ("shared", "shared:weight", "first:weight", "relu")}
    sites["group"] = ["shared:weight", "shared:bias", "relu"]
    assert_matches_injection(SharedTensorModel(), torch.randn(600, 5), sites)


def test_sensitivity_supports_examples_on_second_axis_and_attention_weights():
    torch.manual_seed(0)
    inputs = torch.randn(300, 4, 8)
    site_names = set(assert_matches_injection(TokensFirstModel(), inputs))
    assert {"block.self_attn:in_proj_weight", "block.self_attn.out_proj:weight"} < site_names
    model = TokensFirstModel()
    distortions = {"noise": [0.5]}
    expected = actstress.sensitivity(model, [inputs[:8]], "block.linear1", distortions)
    # This batch size equals the token count.
    actual = actstress.sensitivity(model, inputs[:8].split(4), "block.linear1", distortions)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4)


def test_language_model_has_kl_per_unpadded_token_and_no_agreement():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=20,
        n_embd=16,
        n_layer=1,
        n_head=2,
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = transformers.GPT2LMHeadModel(config)
    token_mask = torch.arange(6) < torch.randint(1, 7, (400, 1))
    inputs = {"input_ids": torch.randint(20, (400, 6)), "attention_mask": token_mask.long()}
    site_names = assert_matches_injection(model, inputs, token_mask=token_mask)
    assert {"transformer.h.0.mlp.c_fc:weight", "lm_head:weight"} < set(site_names)
    assert actstress.sensitivity(model, [inputs], masks=1)["agreement"].isna().all()


def test_agreement_is_exact_for_two_classes_at_last_activation():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 2))
    inputs = torch.randn(99, 4)
    distortions = {"deletion": [0, 0.5], "jitter": [1]}
    estimates = actstress.sensitivity(model, inputs.split(40), "1", distortions)
    scores = actstress.stress(model, [inputs], "1", distortions)
    expected = scores.groupby(KEY_COLUMNS)["accuracy"].mean()
    assert estimates["agreement"].tolist() == pytest.approx(expected.tolist())
    assert expected.min() < 90
    assert estimates["kl"].iloc[0] == 0


def test_sensitivity_is_independent_of_batch_size_and_streaming():
    inputs = torch.randn(30, 6)
    expected = actstress.sensitivity(create_mlp(), [inputs])
    actual = actstress.sensitivity(create_mlp(), iter(inputs.split(7)))
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-3)


def test_sensitivity_supports_custom_distortion_and_single_logit():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
    shift = actstress.Distortion(lambda value, level, draw: value + level, "shift", random=False)
    data = [(torch.randn(9, 3), torch.ones(9))]
    estimates = actstress.sensitivity(model, data, distortions={shift: [1, 2], "deletion": [0.5]})
    shift_kl = estimates.query("site == '1' and distortion == 'shift'")["kl"].tolist()
    assert shift_kl[1] == pytest.approx(4 * shift_kl[0])
    assert set(estimates.query("site == '2:weight'")["distortion"]) == {"shift"}


def test_sensitivity_preserves_model_state_and_gradients():
    model = create_mlp().train()
    model(torch.ones(1, 6)).sum().backward()
    model[4].zero_grad()
    original_state = deepcopy(model.state_dict())
    original_gradient = model[0].weight.grad.clone()
    with torch.inference_mode():
        actstress.sensitivity(model, [torch.randn(8, 6)])
    torch.testing.assert_close(model.state_dict(), original_state, rtol=0, atol=0)
    assert torch.equal(model[0].weight.grad, original_gradient)
    assert model[4].weight.grad is None
    assert model.training


def test_sensitivity_leaks_no_tensors_across_batches():
    tensor_counts = []

    def generate_batches():
        for _ in range(6):
            gc.collect()
            tensor_counts.append(sum(type(value) is torch.Tensor for value in gc.get_objects()))
            yield torch.randn(8, 6)

    actstress.sensitivity(create_mlp(), generate_batches(), calibration=[torch.randn(8, 6)])
    assert tensor_counts[2] == tensor_counts[5]


@pytest.mark.parametrize(
    ("last_layer", "distortions", "message"),
    [
        (nn.Identity(), {"bitflip": [1e-3]}, "flipped float bit"),
        (nn.Identity(), {"single_bit": {"levels": [1], "format": "float16"}}, "flipped float bit"),
        (nn.Identity(), {actstress.Distortion(lambda x, *_: x / 0): [1]}, "not finite"),
        (nn.BatchNorm1d(5, track_running_stats=False), SMALL_DISTORTIONS, "affect each other"),
        (RunningSum(), SMALL_DISTORTIONS, "carries state"),
        (Detach(), SMALL_DISTORTIONS, "no gradient"),
    ],
)
def test_sensitivity_rejects_case_without_first_order_estimate(last_layer, distortions, message):
    model = create_mlp().append(last_layer)
    with pytest.raises(UserError, match=message):
        actstress.sensitivity(model, [torch.randn(8, 6)], distortions=distortions)


def test_sensitivity_estimates_int8_bit_flips():
    distortions = {"single_bit": {"levels": [1], "format": "int8"}}
    estimates = actstress.sensitivity(create_mlp(), [torch.randn(8, 6)], "3", distortions)
    assert estimates["kl"].item() > 0


def test_default_site_without_gradient_is_excluded_with_warning():
    model = create_mlp()
    model.insert(2, Detach())
    with pytest.warns(UserWarning, match="excluded 1, 0:weight; each has no gradient"):
        estimates = actstress.sensitivity(model, [torch.randn(8, 6)])
    assert list(estimates["site"].unique()) == ["4", "3:weight", "5:weight"]


def test_default_sites_include_recurrent_weights():
    assert "lstm:weight_hh_l0" in assert_matches_injection(LstmClassifier(), torch.randn(400, 5, 3))


def test_recurrent_layer_is_differentiated_without_cudnn(device):
    with torch.backends.cudnn.flags(enabled=False):  # a simulated GPU cannot initialize cuDNN
        model = LstmClassifier().to(device)
    cudnn_states = []

    def record_cudnn_state(*_):
        if torch.is_grad_enabled():
            cudnn_states.append(torch.backends.cudnn.enabled)

    model.lstm.register_forward_hook(record_cudnn_state)
    estimates = actstress.sensitivity(model, [torch.randn(4, 5, 3)], distortions=SMALL_DISTORTIONS)
    assert (estimates["kl"] > 0).all()
    assert cudnn_states == [False]
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize("disable_gradients", [torch.no_grad, torch.inference_mode])
def test_frozen_backbone_is_excluded_by_default_and_rejected_by_name(disable_gradients):
    model = FrozenBackboneModel(disable_gradients)
    inputs = torch.randn(400, 6)
    with pytest.warns(UserWarning, match="backbone.1, backbone.0:weight; each has no gradient"):
        site_names = assert_matches_injection(model, inputs)
    assert site_names == ["head.3", "head.2:weight", "head.4:weight"]
    with pytest.raises(UserError, match=r"'backbone\.1' has no gradient"):
        actstress.sensitivity(model, [inputs], ["backbone.1", "head.3"], SMALL_DISTORTIONS)


@pytest.mark.gpu
def test_model_on_two_gpus_matches_cpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    model = create_mlp()
    data = [torch.randn(8, 6)]
    expected = actstress.sensitivity(model, data, distortions=SMALL_DISTORTIONS)["kl"]
    split_model = nn.Sequential(*model[:2].to("cuda:0"), MoveToSecondGpu(), *model[2:].to("cuda:1"))
    actual = actstress.sensitivity(split_model, data, distortions=SMALL_DISTORTIONS)["kl"]
    assert actual.tolist() == pytest.approx(expected.tolist(), rel=1e-2)


def test_default_sites_include_first_hidden_layer_of_single_channel_model():
    class GrayscaleNetwork(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 6, 3)
            self.head = nn.Linear(6, 3)

        def forward(self, x):
            return self.head(self.second(self.first(x).relu()).relu().flatten(1))

    estimates = actstress.sensitivity(GrayscaleNetwork(), [torch.rand(8, 1, 5, 5)])
    input_sites = {site for site in estimates["site"] if site.endswith(":input")}
    assert input_sites == {"second:input", "head:input"}
