"""Common model behaviors that could silently give `stress` a wrong score."""

from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.overrides import TorchFunctionMode
from torchvision.ops import SqueezeExcitation

import actstress
from actstress.injection.model import wrap_model
from actstress.support.errors import UserError

HOST_TRANSFER_FUNCTIONS = ("item", "tolist", "cpu", "__bool__", "__int__", "equal")


class FunctionModule(nn.Module):
    """A module with the children `modules`, whose forward pass is `function(module, x)`."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


class RunningMeanModel(nn.Module):
    """Adds the mean of its hidden values so far, which it keeps in `get_history(store)`."""

    def __init__(self, mlp, store, get_history):
        super().__init__()
        self.mlp = mlp
        self.store = store
        self.get_history = get_history

    def forward(self, x):
        history = self.get_history(self.store)
        hidden = self.mlp[:-1](x)
        history.append(hidden.mean(0))
        return self.mlp[-1](hidden + torch.stack(list(history)).mean(0))


@pytest.fixture
def mlp():
    return nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))


@pytest.fixture
def data():
    return [(torch.randn(size, 5), torch.randint(3, (size,))) for size in (6, 3)]


def delete_first_unit(width, level, generator):
    return np.arange(width) > 0


def capture_site_values(model, inputs, site, **options):
    """Return the output of each call of `site` in a pass that deletes its first unit."""
    values = []
    model.get_submodule(site).register_forward_hook(lambda _, __, output: values.append(output))

    def run_model(model, inputs):
        values.clear()
        return model(inputs)

    options |= {"metric": lambda outputs, _: outputs, "forward": run_model}
    actstress.stress(model, [inputs], site, {delete_first_unit: [1]}, masks=1, **options)
    return values


def find_deleted_axes(value):
    """Find the axes along which the first slice of `value` is zero."""
    return [axis for axis in range(value.dim()) if not value.select(axis, 0).any()]


def compute_losses(model, data, sites, **options):
    scores = actstress.stress(model, data, sites, {"noise": [0, 1]}, masks=3, **options)
    return scores["loss"].tolist()


def test_shared_module_has_separate_unit_axis_per_call():
    def forward(model, x):
        tokens = model.activation(model.linear(x))
        return model.activation(model.conv(tokens.transpose(1, 2).contiguous()))

    model = FunctionModule(
        forward, linear=nn.Linear(4, 4), conv=nn.Conv1d(4, 4, 1), activation=nn.Sigmoid()
    )
    values = capture_site_values(model, torch.randn(4, 4, 4), "activation")
    assert [find_deleted_axes(value) for value in values] == [[2], [1]]


@pytest.mark.parametrize(
    ("middle_layer", "expected_axis"),
    [
        (SqueezeExcitation(4, 2), 1),
        (
            FunctionModule(
                lambda module, x: module.gate(x.mean((2, 3)))[..., None, None] * x,
                gate=nn.Linear(4, 4),
            ),
            1,
        ),
        (FunctionModule(lambda _, x: x.permute(0, 2, 3, 1).contiguous()), 3),
        (FunctionModule(lambda _, x: x.flatten(2).mT.clone()), 2),
        (FunctionModule(lambda _, x: torch.cat([x, x], 3).transpose(1, 2)), 2),
    ],
)
def test_unit_axis_tracks_channels_when_all_sizes_are_equal(middle_layer, expected_axis):
    model = nn.Sequential(nn.Conv2d(4, 4, 1), middle_layer, nn.Sigmoid())
    (value,) = capture_site_values(model, torch.randn(4, 4, 4, 4), "2")
    assert find_deleted_axes(value) == [expected_axis]


def test_value_with_unknown_unit_axis_requires_axis():
    model = nn.Sequential(nn.Sigmoid())
    inputs = torch.randn(2, 3, 4)
    assert actstress.sites(model, inputs)["axis"].isna().all()
    with pytest.raises(UserError, match="pass `axis`"):
        capture_site_values(model, inputs, "0")
    assert find_deleted_axes(capture_site_values(model, inputs, "0", axis=1)[0]) == [1]


def test_site_module_declares_axis_and_shares_mask_between_gated_projections():
    model = nn.Sequential(nn.Linear(6, 6), actstress.Site("hidden", units=3, axis=1))
    (value,) = capture_site_values(model, torch.randn(2, 6, 6), "1")
    assert value.any(2)[0].tolist() == [False, True, True] * 2


def test_unused_site_is_rejected_by_name_and_excluded_from_glob():
    def forward(model, x):
        _, final_state = model.rnn(x)
        return model.fc(final_state[-1])

    model = FunctionModule(
        forward, rnn=nn.GRU(5, 8, batch_first=True), fc=nn.Linear(8, 3), uncalled=nn.Linear(2, 2)
    )
    data = [torch.randn(4, 6, 5)]
    for site in ("rnn", "uncalled:weight"):
        with pytest.raises(UserError, match=f"'{site}' has no effect"):
            compute_losses(model, data, [site, "fc"])
    with pytest.warns(UserWarning, match="excluded") as warnings:
        assert compute_losses(model, data, "*") == compute_losses(model, data, "fc")
    actual = [str(warning.message).split(";")[0] for warning in warnings]
    assert actual == ["excluded uncalled", "excluded rnn"]


def test_stress_warns_when_distorted_copy_breaks_aliasing(data):
    def forward(model, x):
        hidden = model.first(x)
        return model.branch(hidden) + hidden[:, :3]

    branch = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 3))
    model = FunctionModule(forward, first=nn.Linear(5, 8), branch=branch)
    with pytest.warns(UserWarning, match="'branch:input' is changed in place") as warnings:
        compute_losses(model, data[:1], ["first", "branch:input"])
    assert len(warnings) == 1


def test_prefix_cache_keeps_in_place_change_that_does_not_affect_clean_outputs(data):
    def forward(model, x):
        hidden = model.first(x)
        return model.site(model.branch(hidden) * 0) * hidden[:, :3]

    branch = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 3))
    model = FunctionModule(forward, first=nn.Linear(5, 8), branch=branch, site=nn.Identity())
    distortions = {actstress.Distortion(lambda value, level, draw: value + level): [1]}
    assert actstress.stress(model, data, "site", distortions, masks=4)["loss"].nunique() == 1


def test_prefix_cache_stops_at_tied_weight_when_first_fault_has_no_effect(mlp, data):
    model = nn.Sequential(mlp[0], nn.Linear(8, 8), *mlp[1:])
    model[1].weight = model[3].weight
    distortions = {actstress.Distortion(lambda value, level, draw: value * level): [1, 3]}
    expected = actstress.stress(model, data, "1:weight", distortions, masks=2)["loss"]
    actual = actstress.stress(model, data, "3:weight", distortions, masks=2)["loss"]
    assert actual.tolist() == expected.tolist()


def test_dead_relu_site_is_accepted_with_constant_loss(mlp, data):
    mlp[2].bias.data -= 99
    assert len(set(compute_losses(mlp, data, "3", defences={"3": "clamp"}))) == 1


def test_compiled_model_runs_hooks_and_stays_compiled(mlp, data):
    compiled_call_count = 0

    def compile_graph(graph, _):
        def run_graph(*inputs):
            nonlocal compiled_call_count
            compiled_call_count += 1
            return graph(*inputs)

        return run_graph

    model = FunctionModule(lambda module, x: module.mlp(x), mlp=mlp).eval()
    expected = compute_losses(model, data, "mlp.1")
    compiled_model = torch.compile(model, backend=compile_graph)
    inputs, _ = data[1]
    with torch.no_grad():
        compiled_model(inputs)
        assert compute_losses(compiled_model, data, "*mlp.1") == expected
        compiled_model(inputs)
    assert compiled_call_count == 2


def test_offloaded_model_supports_value_sites_and_rejects_weight_sites(mlp, data, tmp_path):
    expected = compute_losses(mlp, data, "3")
    pytest.importorskip("accelerate").disk_offload(mlp, tmp_path, execution_device="cpu")
    assert compute_losses(mlp, data, "3") == expected
    with pytest.raises(UserError, match="is offloaded"):
        compute_losses(mlp, data, "2:weight")


def test_type_pattern_matches_each_module_once(mlp, data):
    assert compute_losses(mlp, data, nn.ReLU) == compute_losses(mlp, data, ["1", "3"])
    mlp[3] = mlp[1]
    assert compute_losses(mlp, data, [nn.ReLU]) == compute_losses(mlp, data, "1")
    with pytest.raises(UserError, match="has no GELU"):
        compute_losses(mlp, data, nn.GELU)


def test_pruned_weight_is_dropped_as_write_only_state(mlp, data):
    prune.l1_unstructured(mlp[0], "weight", 0.5)
    inputs, _ = data[0]
    with wrap_model(mlp) as wrapped_model, wrapped_model.prepare_passes(inputs) as passes:
        outputs, state = passes.run_pass()
        assert passes.drop_write_only_state(outputs, state) is None
        assert passes.run_pass()[1] is None


def test_stress_uses_no_float64_and_no_host_transfer_per_draw(mlp, data):
    class TransferCounter(TorchFunctionMode):
        transfer_count = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if func.__name__ in HOST_TRANSFER_FUNCTIONS:
                self.transfer_count += 1
            assert getattr(result, "dtype", None) != torch.float64, func
            return result

    def count_transfers(masks):
        with TransferCounter() as counter:
            actstress.stress(mlp, data, "3", {"noise": [1], "jitter": [1], "quantize": [2]}, masks)
        return counter.transfer_count

    assert count_transfers(masks=4) == count_transfers(masks=12)


@pytest.mark.parametrize(
    ("create_store", "get_history"),
    [
        (list, lambda store: store),
        (lambda: deque(maxlen=2), lambda store: store),
        (dict, lambda store: store.setdefault("history", [])),
        (lambda: SimpleNamespace(history=[]), lambda store: store.history),
        (lambda: [SimpleNamespace(history=[])], lambda store: store[0].history),
    ],
    ids=["list", "deque", "dict", "object", "object in list"],
)
def test_container_state_is_separate_per_draw(create_store, get_history, mlp, data):
    batches = data * 3
    labels = torch.cat([batch_labels for _, batch_labels in batches])
    expected = []
    for factor in (1, 3):
        reference_model = RunningMeanModel(mlp, create_store(), get_history).eval()
        with mlp[1].register_forward_hook(lambda _, __, x, factor=factor: x * factor):
            logits = torch.cat([reference_model(inputs) for inputs, _ in batches])
        expected.append(nn.functional.cross_entropy(logits, labels).item())
    model = RunningMeanModel(mlp, create_store(), get_history)
    scale = actstress.Distortion(lambda value, level, draw: value * level)
    scores = actstress.stress(model, batches, "mlp.1", {scale: [0, 3]}, masks=2)
    assert scores["loss"].tolist() == pytest.approx([*expected, expected[1]], rel=1e-5)
    assert model.store == create_store()


def test_lazily_initialized_model_works_after_stress(mlp, data):
    def forward(model, x):
        if not model.is_initialized:
            model.constants["scale"] = torch.tensor(2.0)
            model.is_initialized = True
        return model.mlp(x * model.constants["scale"])

    model = FunctionModule(forward, mlp=mlp.eval())
    model.is_initialized = False
    model.constants = {}
    inputs, _ = data[0]
    actstress.sites(model, inputs)
    assert actstress.stress(model, [inputs, inputs], "mlp.1")["accuracy"][0] == 100
    assert model(inputs).equal(mlp(2 * inputs))
