"""`fgsm`, `pgd` and a user's `Attack` in `actstress.stress`, and the gradient leak."""

from contextlib import nullcontext
from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

import actstress
from actstress.activations.modules import FunctionModule
from actstress.distortions.attacks import run_fgsm
from actstress.injection.gradient_leak import GradientLeak
from actstress.support.errors import UserError

EPSILONS = [0, 0.01, 0.03, 0.06]
INPUT_COUNT = 12


class Snake(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequency = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x + (self.frequency * x).sin().square()


class Network(nn.Module):
    """Two linear layers, around `function(activation, x)` if given, else around `activation`."""

    def __init__(self, activation, function=None, class_count=4):
        super().__init__()
        self.first = nn.Linear(INPUT_COUNT, 16)
        self.activation = activation
        self.last = nn.Linear(16, class_count, bias=False)
        self.function = function or (lambda activation, x: activation(x))
        with torch.no_grad():  # centres the hidden units on inputs from 0 to 1
            self.first.weight.mul_(4)
            self.first.bias.copy_(-self.first.weight.sum(1) / 2)

    def forward(self, x):
        return self.last(self.function(self.activation, self.first(x)))


@pytest.fixture
def torchattacks():
    return pytest.importorskip("torchattacks", reason="`make test` installs it, with --no-deps")


def create_examples(model, shape=(200, INPUT_COUNT)):
    """Return uniform inputs, with the predictions of `model` in eval mode as labels."""
    inputs = torch.rand(shape)
    return inputs, deepcopy(model).eval()(inputs).argmax(1)


def compute_accuracies(model, batches, attack="pgd", levels=EPSILONS, **options):
    scores = actstress.stress(model, batches, distortions={attack: levels}, **options)
    return scores["accuracy"].tolist()


def split_batches(inputs, labels, batch_size):
    return list(zip(inputs.split(batch_size), labels.split(batch_size), strict=True))


@torch.no_grad()
def compute_exact_accuracies(weight, bias, inputs, labels):
    """Return a linear model's robust accuracies: each margin is lowest at a corner of the ball."""
    differences = weight[labels, None] - weight  # [examples, classes, inputs]
    accuracies = []
    for epsilon in EPSILONS:
        corners = (inputs[:, None] - epsilon * differences.sign()).clamp(0, 1)
        margins = (differences * corners).sum(2) + bias[labels, None] - bias
        is_robust = (margins.scatter(1, labels[:, None], 1) > 0).all(1)
        accuracies.append(100 * is_robust.double().mean().item())
    assert accuracies[0] - 20 > accuracies[-1] > 0
    return accuracies


def create_centred_linear(output_count):
    model = nn.Linear(INPUT_COUNT, output_count)
    model.bias.data = -model.weight.data.sum(1) / 2
    return model


@pytest.mark.parametrize("class_count", [2, 3, 10])
def test_pgd_matches_exact_accuracy_of_linear_model(class_count):
    model = create_centred_linear(class_count)
    inputs, labels = create_examples(model, (1000, INPUT_COUNT))
    labels[:50] = (labels[:50] + 1) % class_count
    expected = compute_exact_accuracies(model.weight, model.bias, inputs, labels)
    assert compute_accuracies(model, [(inputs, labels)]) == pytest.approx(expected)


@pytest.mark.parametrize("attack", ["fgsm", "pgd"])
@pytest.mark.parametrize("head", [nn.Identity(), nn.Flatten(0), nn.Sigmoid()], ids=repr)
def test_attack_matches_exact_accuracy_of_single_output_model(attack, head):
    linear = create_centred_linear(1)
    inputs = torch.rand(200, INPUT_COUNT)
    labels = (linear(inputs)[:, 0] > 0).long()
    weight, bias = functional.pad(linear.weight, (0, 0, 1, 0)), functional.pad(linear.bias, (1, 0))
    expected = compute_exact_accuracies(weight, bias, inputs, labels)
    actual = compute_accuracies(nn.Sequential(linear, head), [(inputs, labels.float())], attack)
    assert actual == pytest.approx(expected)


def test_pgd_measures_epsilon_in_each_channels_range():
    linear = create_centred_linear(4)
    inputs, labels = create_examples(linear)
    low, high = torch.tensor([[-2.0], [0], [5]]), torch.tensor([[2.0], [255], [6]])
    normalize = FunctionModule(lambda x: (x - low) / (high - low))
    model = nn.Sequential(normalize, nn.Flatten(), linear)
    batches = [(low + inputs.view(-1, 3, 4) * (high - low), labels)]
    expected = compute_exact_accuracies(linear.weight, linear.bias, inputs, labels)
    assert compute_accuracies(model, batches, input_range=(low, high)) == pytest.approx(expected)


def test_fgsm_matches_torchattacks(torchattacks):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GELU(), nn.Flatten(), nn.Linear(64, 5))
    inputs, labels = create_examples(model, (50, 3, 6, 6))
    results = []

    def record_fgsm(*arguments):
        results.append(run_fgsm(*arguments))
        return results[-1]

    expected = torchattacks.FGSM(model, 0.05)(inputs, labels)
    accuracy = 100 * (model(expected).argmax(1) == labels).double().mean().item()
    for attack in ("fgsm", actstress.Attack(record_fgsm)):
        assert compute_accuracies(model, [(inputs, labels)], attack, [0.05]) == [accuracy]
    torch.testing.assert_close(results[0], expected)


@pytest.mark.parametrize("attack", ["fgsm", "pgd"])
def test_attack_is_invariant_to_logit_scale(attack):
    model = Network(nn.GELU(), class_count=2)
    batches = [create_examples(model)]
    expected = compute_accuracies(model, batches, attack)
    model.last.weight.data *= 2**14
    assert compute_accuracies(model, batches, attack) == expected
    assert expected[-1] < 80


def test_pgd_accuracy_is_monotone_and_other_metrics_are_nan():
    model = Network(Snake())
    levels = [0.05, 0, *(0.04 + index / 2000 for index in range(6))]
    distortions = {"pgd": levels, "fgsm": [0.05]}
    scores = actstress.stress(model, [create_examples(model)], distortions=distortions, ece=True)
    pgd_scores = scores.query("distortion == 'pgd'").sort_values("level")
    assert pgd_scores["accuracy"].is_monotonic_decreasing
    assert pgd_scores["accuracy"].nunique() > 3
    is_attacked_by_pgd = (scores["distortion"] == "pgd") & (scores["level"] > 0)
    for metric in ("loss", "ece"):
        assert scores[metric].isna().tolist() == is_attacked_by_pgd.tolist()


def test_first_error_is_kept_at_higher_levels():
    def attack_lowest_level(model, inputs, labels, level):
        return run_fgsm(model, inputs, labels, level) if level == 0.03 else inputs

    model = Network(nn.Tanh())
    attack = actstress.Attack(attack_lowest_level, stops_at_first_error=True)
    first, second = compute_accuracies(model, [create_examples(model)], attack, [0.06, 0.03])
    assert first == second < 90


@pytest.mark.parametrize("attack", ["fgsm", "pgd"])
def test_attack_is_independent_of_batch_size_and_training_mode(attack):
    model = Network(nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(), nn.Hardtanh()))
    inputs, labels = create_examples(model, (12, INPUT_COUNT))
    compute = partial(compute_accuracies, attack=attack, levels=[0.02, 0.05])
    expected = compute(deepcopy(model).eval(), [(inputs, labels)])
    assert 0 < expected[1] < expected[0] < 100
    for batch_size in (1, 7):
        assert compute(model, split_batches(inputs, labels, batch_size)) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_pgd_in_other_precision_is_close_to_float32(dtype):
    model = Network(nn.Sequential(nn.LayerNorm(16), nn.Tanh()))
    inputs, labels = create_examples(model)
    expected = compute_accuracies(model, [(inputs, labels)])
    actual = compute_accuracies(model.to(dtype), [(inputs.to(dtype), labels)])
    assert actual == pytest.approx(expected, abs=3)


def test_pgd_on_unlabelled_data_attacks_clean_predictions():
    model = Network(nn.ReLU())
    inputs, labels = create_examples(model)
    assert compute_accuracies(model, [inputs]) == compute_accuracies(model, [(inputs, labels)])


def test_pgd_on_unlabelled_data_attacks_tied_predictions():
    model = nn.Linear(2, 2, bias=False)
    model.weight.data = torch.eye(2)
    assert compute_accuracies(model, [torch.full((3, 2), 0.5)], levels=[0, 0.01]) == [100, 0]


def test_pgd_skips_ignored_labels():
    model = Network(nn.ReLU())
    inputs, labels = create_examples(model)
    expected = compute_accuracies(model, [(inputs[50:], labels[50:])])
    labels[:50] = -100
    assert compute_accuracies(model, split_batches(inputs, labels, 40)) == pytest.approx(expected)


def test_pgd_attacks_the_defended_model():
    model = Network(nn.Identity())
    defended_model = deepcopy(model)
    defended_model.activation = nn.Hardtanh(-0.1, 0.1)
    batches = [create_examples(defended_model)]
    defences = {"activation": lambda value: value.clamp(-0.1, 0.1)}
    expected = compute_accuracies(defended_model, batches)
    assert compute_accuracies(model, batches, defences=defences) == expected


@pytest.mark.parametrize("defence", ["clamp", "unit_clamp", "soft_cap"])
def test_pgd_is_at_least_as_strong_as_fgsm_under_defence(defence):
    model = Network(nn.ReLU(inplace=True))
    compute = partial(compute_accuracies, model, [create_examples(model)], levels=[0.05])
    options = {"defences": {"activation": defence}}
    assert compute("pgd", **options)[0] <= compute("fgsm", **options)[0] < 80


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_pgd_works_with_gradients_disabled(context):
    model = Network(nn.Tanh())
    inputs, labels = create_examples(model)
    expected = compute_accuracies(model, [(inputs, labels)])
    with context():
        assert compute_accuracies(model, [(inputs.clone(), labels.clone())]) == expected


def test_attack_rejects_model_created_in_inference_mode():
    with torch.inference_mode():
        model = Network(nn.Tanh())
        with pytest.raises(UserError, match=r"created under `torch\.inference_mode`"):
            compute_accuracies(model, [create_examples(model)])


def attack_with_backward(model, inputs, labels, level):
    model.train()
    functional.cross_entropy(model(inputs.requires_grad_()), labels).backward()
    return (inputs + level * inputs.grad.sign()).clamp(0, 1)


@pytest.mark.parametrize("attack", ["fgsm", "pgd", actstress.Attack(attack_with_backward)])
def test_attack_leaves_model_and_generator_unchanged(attack):
    model = Network(nn.Sequential(nn.BatchNorm1d(16), Snake()))
    model.first.bias.requires_grad_(False)
    model.last.weight.grad = torch.ones_like(model.last.weight)
    batches = [create_examples(model)]

    def describe_state():
        return (
            {name: tensor.tolist() for name, tensor in model.state_dict().items()},
            [(p.requires_grad, p.grad is None or p.grad.tolist()) for p in model.parameters()],
            [
                (m.training, len(m._forward_hooks), len(m._forward_pre_hooks))
                for m in model.modules()
            ],
            torch.get_rng_state().tolist(),
        )

    expected = describe_state()
    assert compute_accuracies(model, batches, attack)[-1] < 80
    assert describe_state() == expected


def test_user_attack_cannot_switch_model_to_training_mode():
    model = Network(nn.Sequential(nn.Tanh(), nn.Dropout()))
    batches = [create_examples(model)]
    actual = compute_accuracies(model, batches, actstress.Attack(attack_with_backward))
    assert actual == compute_accuracies(model, batches, "fgsm")


class CallCounter(nn.Module):
    """Returns its input for `call_limit` calls, and its negation afterwards."""

    def __init__(self, call_limit):
        super().__init__()
        self.call_limit = call_limit
        self.register_buffer("call_count", torch.tensor(0))

    def forward(self, x):
        self.call_count += 1
        return x if self.call_count <= self.call_limit else -x


@pytest.mark.parametrize(("attack", "call_limit"), [("fgsm", 1), ("pgd", 10)])
def test_attack_passes_do_not_advance_model_state(attack, call_limit):
    model = Network(nn.Tanh())
    batches = [create_examples(model)]
    stateful_model = nn.Sequential(model, CallCounter(call_limit))
    expected = compute_accuracies(model, batches, attack)
    assert compute_accuracies(stateful_model, batches, attack) == expected


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        (FunctionModule(functional.dropout), "between two passes"),
        (CallCounter(1), "between two passes"),
        (nn.BatchNorm1d(16, track_running_stats=False), "with the batch"),
    ],
    ids=["random", "stateful", "batch_statistics"],
)
def test_pgd_rejects_model_whose_logits_depend_on_more_than_the_example(activation, message):
    model = Network(activation)
    batches = [create_examples(model)]
    with pytest.raises(UserError, match=message):
        compute_accuracies(model, batches)
    first = compute_accuracies(model, batches, "fgsm")
    torch.manual_seed(1)
    assert compute_accuracies(model, batches, "fgsm") == first


def call_ignoring_result(activation, x):
    activation(x)
    return x


LEAK_CASES = {
    "module": (nn.Hardtanh(), None),
    "in_place_module": (nn.ReLU(inplace=True), None),
    "ignored_in_place_result": (nn.ReLU(inplace=True), call_ignoring_result),
    "user_module": (Snake(), None),
    "user_module_with_inner_activation": (FunctionModule(lambda x: x.relu().square()), None),
    "keyword_call": (nn.Tanh(), lambda act, x: act(x) + 0 * act(input=x.detach())),
    "result_changed_in_place": (nn.GELU(), lambda act, x: act(x).add_(1)),
    "function": (functional.gelu, None),
    "in_place_function": (partial(functional.relu, inplace=True), call_ignoring_result),
    "method": (torch.Tensor.tanh, None),
    "in_place_method": (torch.Tensor.sigmoid_, call_ignoring_result),
    "clamp": (lambda x: x.clamp(-0.5, 0.5), None),
    "shared_module": (nn.Tanh(), lambda act, x: torch.cat([act(x[:, :6]), act(x[:, 6:])], 1)),
}


def compute_hidden_gradient(model, inputs, slope):
    """Return the outputs under a leak of `slope`, and their sum's gradient at the first layer."""
    leak = GradientLeak(model, lambda: model(inputs))
    with leak.register(slope):
        outputs = model(inputs)
    return outputs, torch.autograd.grad(outputs.sum(), model.first.bias)[0]


@pytest.mark.parametrize("name", LEAK_CASES)
def test_leak_raises_slope_once_and_keeps_forward_values(name):
    model = Network(*LEAK_CASES[name])
    inputs = torch.rand(1, INPUT_COUNT)
    expected_outputs, gradient = compute_hidden_gradient(model, inputs, 0)
    outputs, leaky_gradient = compute_hidden_gradient(model, inputs, 0.1)
    assert outputs.equal(expected_outputs)
    torch.testing.assert_close(leaky_gradient, gradient + 0.1 * model.last.weight.sum(0))


@pytest.mark.parametrize("module", [nn.LayerNorm(16), nn.Softmax(1), nn.Dropout()], ids=repr)
def test_leak_skips_module_that_is_no_activation(module):
    model = Network(module).eval()
    inputs = torch.rand(2, INPUT_COUNT)
    expected = compute_hidden_gradient(model, inputs, 0)[1]
    assert compute_hidden_gradient(model, inputs, 0.1)[1].equal(expected)


def test_leak_applies_after_batch_norm_in_same_container():
    model = Network(nn.Sequential(nn.BatchNorm1d(16, eps=1e-12), nn.Hardtanh())).eval()
    model.activation[0].weight.data.fill_(-2)
    inputs = torch.rand(1, INPUT_COUNT)
    gradient, leaky_gradient = (compute_hidden_gradient(model, inputs, s)[1] for s in (0, 0.1))
    torch.testing.assert_close(leaky_gradient, gradient - 0.2 * model.last.weight.sum(0))


def test_pgd_misclassifies_saturated_network_only_with_leak(monkeypatch):
    # The second term keeps the gradient from being exactly zero, which would be an error.
    model = Network(nn.Hardtanh(), lambda act, x: act(100 * x) + 1e-6 * x[:, :1])
    batches = [create_examples(model)]
    (with_leak,) = compute_accuracies(model, batches, levels=[0.1])
    monkeypatch.setattr(GradientLeak, "register", lambda self, slope: nullcontext())
    (without_leak,) = compute_accuracies(model, batches, levels=[0.1])
    assert with_leak < 15 < 35 < without_leak


def test_user_attack_from_torchattacks_gets_unit_range(torchattacks):
    def run_peer_pgd(model, inputs, labels, level):
        return torchattacks.PGD(model, level, level / 4, steps=10)(inputs, labels)

    linear = create_centred_linear(2)
    inputs, labels = create_examples(linear)
    model = nn.Sequential(FunctionModule(lambda x: x / 255), linear)
    attack = actstress.Attack(run_peer_pgd)
    actual = compute_accuracies(model, [(255 * inputs, labels)], attack, input_range=(0, 255))
    expected = compute_exact_accuracies(linear.weight, linear.bias, inputs, labels)
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("perturb", "message"),
    [
        (lambda x, level: (x + 1.01 * level).clamp(0, 1), "moved an input by 0.101"),
        (lambda x, level: x.add_(2 * level).clamp_(0, 1), "moved an input by 0.2"),
        (lambda x, level: x * torch.nan, "moved an input by nan"),
        (lambda x, level: x + level, "clipped to the range 0 to 1"),
        (lambda x, level: x - level, "clipped to the range 0 to 1"),
        (lambda x, level: x[:1], "must return a tensor of its input's shape"),
    ],
)
def test_user_attack_outside_threat_model_is_rejected(perturb, message):
    model = Network(nn.Tanh())
    attack = actstress.Attack(lambda model, inputs, labels, level: perturb(inputs, level))
    with pytest.raises(UserError, match=message):
        compute_accuracies(model, [create_examples(model)], attack, [0.1])
    assert all(parameter.requires_grad for parameter in model.parameters())


NO_GRADIENT_FUNCTIONS = {
    "detach": lambda activation, x: activation(x).detach(),
    "no_grad": torch.no_grad()(lambda activation, x: activation(x)),
    "integer_cast": lambda activation, x: (100 * x).int().float(),
    "zero_gradient": lambda activation, x: x.detach() + 0 * x,
    "nan_gradient": lambda activation, x: x + (0 * x).sqrt(),
}


@pytest.mark.parametrize("attack", ["fgsm", "pgd"])
@pytest.mark.parametrize("name", NO_GRADIENT_FUNCTIONS)
def test_attack_rejects_model_with_no_gradient(attack, name):
    model = Network(nn.Tanh(), NO_GRADIENT_FUNCTIONS[name])
    with pytest.raises(UserError, match="gradient-free `Attack`"):
        compute_accuracies(model, [create_examples(model)], attack)


def test_user_attack_rejects_zero_gradient_unless_it_is_gradient_free():
    model = Network(nn.Tanh(), NO_GRADIENT_FUNCTIONS["zero_gradient"])
    batches = [create_examples(model)]
    with pytest.raises(UserError, match="gradient is zero at every input"):
        compute_accuracies(model, batches, actstress.Attack(attack_with_backward))
    darken = actstress.Attack(lambda model, inputs, labels, level: (inputs - level).clamp(0, 1))
    assert compute_accuracies(model, batches, darken)[-1] < 100


def test_pgd_rejects_saturated_probabilities():
    model = nn.Sequential(Network(nn.Tanh()), FunctionModule(lambda x: (1000 * x).softmax(1)))
    with pytest.raises(UserError, match="Return logits instead of probabilities"):
        compute_accuracies(model, [create_examples(model)])


def gate_input(x):
    """Subtract 0.5 from inputs above 0.5, and zero the rest, in a form that gets no leak."""
    return torch.where(x > 0.5, x - 0.5, 0)


def create_gated_problem(flat_value, flat_count):
    """Return a model whose class is 1 if any input exceeds 0.51, and 100 examples of class 0."""
    model = nn.Linear(INPUT_COUNT, 2)
    model.weight.data = torch.tensor([[0.0], [1]]).repeat(1, INPUT_COUNT)
    model.bias.data = torch.tensor([0.01, 0])
    model.register_forward_pre_hook(lambda _, args: gate_input(*args))
    inputs = torch.full((100, INPUT_COUNT), 0.5001)
    inputs[:flat_count] = flat_value
    return model, inputs, torch.zeros(100, dtype=torch.long)


def test_pgd_misclassifies_examples_near_edge_of_flat_region():
    model, inputs, labels = create_gated_problem(0, flat_count=INPUT_COUNT)
    inputs[:INPUT_COUNT] += 0.45 * torch.eye(INPUT_COUNT)  # each needs one particular element
    assert compute_accuracies(model, [(inputs, labels)], levels=[0, 0.1]) == [100, 0]


@pytest.mark.parametrize("batch_size", [3, 100])
def test_pgd_warns_about_few_examples_that_stay_flat(batch_size):
    model, inputs, labels = create_gated_problem(0.1, flat_count=5)
    with pytest.warns(UserWarning, match="for 5 of 100 correctly classified examples"):
        actual = compute_accuracies(model, split_batches(inputs, labels, batch_size), levels=[0.1])
    assert actual == pytest.approx([5])


def test_pgd_rejects_many_examples_that_stay_flat():
    model, inputs, labels = create_gated_problem(0.1, flat_count=6)
    with pytest.raises(UserError, match=r"6 of 100 .* expected at most 5%"):
        compute_accuracies(model, [(inputs, labels)], levels=[0.1])


def test_fgsm_accepts_first_batch_with_zero_gradient():
    model = nn.Sequential(nn.Hardtanh(0.1, 0.9), create_centred_linear(3))
    inputs = torch.cat([torch.zeros(1, INPUT_COUNT), torch.rand(20, INPUT_COUNT)])
    expected = compute_accuracies(model, [inputs], "fgsm")
    assert compute_accuracies(model, inputs.split(1), "fgsm") == pytest.approx(expected)
