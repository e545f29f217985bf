"""The trainer: agreement with a reference loop, determinism, divergence and batching."""

import numpy as np
import pytest
import torch

from actstress.activations import ACTIVATION_FORMULAS
from actstress.kernels import first_layer
from actstress.models.blueprint import Blueprint
from actstress.models.build import build_network, iter_initial_weights
from actstress.models.checkpoints import read_checkpoint
from actstress.models.params import ModelParams
from actstress.support.errors import UserError
from actstress.support.parallel import Progress
from actstress.training.examples import ClassificationData, iter_batch_orders
from actstress.training.params import TrainParams
from actstress.training.trainer import Trainer, train_activation, train_runs
from tests.reference import ReferenceMLP, train_reference

CPU = torch.device("cpu")
SINGLE_STEP_PARAMS = TrainParams(seeds=3, epochs=1, batch_size=1000)
MULTI_STEP_PARAMS = TrainParams(seeds=3, epochs=3, batch_size=97)
BREAKPOINTS = {  # the inputs at which an activation's derivative is discontinuous
    "relu": (0,),
    "leaky_relu": (0,),
    "prelu": (0,),
    "relu1": (0, 1),
    "hardtanh": (-1, 1),
    "softshrink": (-0.5, 0.5),
}
MAX_ROUNDING_ERROR = 1e-6

parametrize_step_count = pytest.mark.parametrize(
    "params", [SINGLE_STEP_PARAMS, MULTI_STEP_PARAMS], ids=["single step", "multiple steps"]
)


def create_blueprint(activation="gelu", **model_params):
    return Blueprint(activation, ModelParams(**model_params), (1, 28, 28), 10)


def train_networks(blueprint, params, data, device=CPU, seeds=None):
    trainer = Trainer(blueprint, params, ClassificationData(data, device))
    (networks,) = trainer.train_seeds(
        seeds or range(params.seeds), [params.epochs], Progress("", 1)
    )
    return networks


def build_reference_mlp(blueprint, weights):
    return ReferenceMLP(blueprint.activation_name, blueprint.model, weights)


def assert_matches_reference(build_reference, blueprint, params, data, device=CPU):
    """Compare `Trainer` with `train_reference` on `build_reference(blueprint, weights)`.

    An input within rounding error of a breakpoint may get either derivative, and Adam amplifies
    the difference to a full step. So one seed may mismatch, but only if it had such an input.
    """
    mismatched_seeds = []
    for metadata, weights, curve in train_networks(blueprint, params, data, device):
        (initial_weights,) = iter_initial_weights(blueprint, [metadata.seed])
        reference = build_reference(blueprint, initial_weights)
        distances = record_breakpoint_distances(reference, blueprint)
        expected_curve = train_reference(reference, data, params, metadata.seed)
        assert not metadata.diverged
        mismatches = [] if np.allclose(curve, expected_curve, rtol=1e-4, atol=0) else ["losses"]
        for name, expected in reference.state_dict().items():
            if name.endswith("qkv.bias"):  # the key bias's gradient is only rounding error
                continue
            # Relative to the total update, since Adam amplifies rounding in a few tiny gradients.
            error_norm = np.linalg.norm(weights[name] - expected.numpy())
            update_norm = np.linalg.norm(expected.numpy() - initial_weights[name])
            if not error_norm <= 0.01 * update_norm:
                mismatches.append(name)
        if mismatches:
            assert min(distances, default=1) < MAX_ROUNDING_ERROR, mismatches
            mismatched_seeds.append(metadata.seed)
    assert len(mismatched_seeds) <= 1
    assert len(mismatched_seeds) < params.seeds


def record_breakpoint_distances(network, blueprint):
    """Return a list to which each pass appends its activation inputs' distance to a breakpoint."""
    distances = []
    breakpoints = BREAKPOINTS.get(blueprint.activation_name)

    def record_distance(module, args, output):
        distances.append((output[..., None] - torch.tensor(breakpoints)).abs().min().item())

    if breakpoints:
        network.blocks[0].norm.register_forward_hook(record_distance)
    return distances


def test_reference_comparison_tolerates_input_at_breakpoint(data, monkeypatch):
    """With this generator, an input of seed 1 is within 1e-7 of softshrink's threshold."""

    def create_rng(seed, purpose):
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(*purpose.encode(), 1)))

    for module in ("actstress.models.build", "actstress.training.examples", "tests.reference"):
        monkeypatch.setattr(f"{module}.create_rng", create_rng)
    blueprint = create_blueprint("softshrink")
    assert_matches_reference(build_reference_mlp, blueprint, SINGLE_STEP_PARAMS, data)


@pytest.mark.parametrize("kind", ["mlp", "cnn"])
def test_cosine_schedule_matches_torch_scheduler(kind, data, device):
    params = TrainParams(seeds=2, epochs=3, batch_size=25, schedule="cosine")
    blueprint = create_blueprint(kind=kind, width=4)
    assert_matches_reference(build_network, blueprint, params, data, device)


@parametrize_step_count
@pytest.mark.parametrize("activation", ACTIVATION_FORMULAS)
def test_trainer_matches_reference_for_every_activation(activation, params, data, device, capsys):
    blueprint = create_blueprint(activation)
    assert_matches_reference(build_reference_mlp, blueprint, params, data, device)
    assert not capsys.readouterr().out  # no backend failed its check


@parametrize_step_count
@pytest.mark.parametrize("width", [3, 10, 37])
def test_trainer_matches_reference_with_sparse_kernel(width, params, data, monkeypatch, capsys):
    monkeypatch.setattr(first_layer, "MIN_SPARSE_WORKLOAD", 0)
    monkeypatch.delattr(first_layer, "compute_dense_product")
    assert_matches_reference(build_reference_mlp, create_blueprint(width=width), params, data)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("seed_count", [1, 3], ids=["single", "stacked"])
@pytest.mark.parametrize(
    ("activation", "model_params"),
    [
        ("tanh", {"norm": "none", "init": "xavier", "depth": 2}),
        ("gelu", {"norm": "rms", "init": "he", "width": 7}),
        ("gelu-tanh", {"depth": 3, "width": 12, "bottleneck": 5, "residual": True}),
        ("swiglu-softmax", {"depth": 3, "init": "orthogonal", "residual": True}),
    ],
)
def test_trainer_matches_reference_for_every_model_option(
    activation, model_params, seed_count, data, device
):
    params = MULTI_STEP_PARAMS.model_copy(update={"seeds": seed_count, "weight_decay": 2})
    blueprint = create_blueprint(activation, **model_params)
    assert_matches_reference(build_reference_mlp, blueprint, params, data, device)


@pytest.mark.parametrize(
    ("activation", "model_params", "is_stacked"),
    [
        ("dyt", {"kind": "cnn", "depth": 3, "residual": True, "width": 4}, False),
        ("swiglu", {"kind": "vit"}, False),
        ("tests.example_plugins.RandomGain", {"depth": 2}, True),
        ("torch.nn.Softsign-torch.sin", {"depth": 2}, True),
        ("tests.example_plugins.DataDependentBranch", {}, False),
        ("tests.example_plugins.InPlaceRunningMax", {}, False),
    ],
)
def test_trainer_matches_reference_for_any_network(
    activation, model_params, is_stacked, data, device
):
    blueprint = create_blueprint(activation, **model_params)
    params = TrainParams(seeds=2, epochs=2, batch_size=150)
    assert_matches_reference(build_network, blueprint, params, data, device)
    backend = Trainer(blueprint, params, ClassificationData(data, device)).backend
    assert bool(backend.first_layer) == is_stacked


@pytest.mark.parametrize(
    ("activation", "model_params"),
    [
        ("torch.nn.RReLU", {}),
        ("prelu", {"kind": "tests.example_plugins.build_dropout_cnn"}),
        ("gelu", {"kind": "cnn"}),
        ("gelu", {"kind": "vit"}),
    ],
)
def test_rerun_writes_identical_bytes_even_for_stochastic_network(
    activation, model_params, data, device, tmp_path
):
    model = ModelParams(**model_params)
    params = TrainParams(seeds=2, epochs=1, batch_size=97)
    rng_state = torch.get_rng_state()
    train_activation(activation, model, params, data, tmp_path / "first", device)
    assert torch.equal(torch.get_rng_state(), rng_state)
    torch.rand(1)
    train_activation(activation, model, params, data, tmp_path / "second", device)
    for path in (tmp_path / "first").iterdir():
        assert path.read_bytes() == (tmp_path / "second" / path.name).read_bytes()


def test_plugin_training_mask_with_torch_rng_is_deterministic(data):
    mask = {"distortion": "tests.example_plugins.drop_with_torch_rng", "level": 0.5}
    params = TrainParams(seeds=1, epochs=1, batch_size=97, mask=mask)
    (first_network,) = train_networks(create_blueprint(), params, data)
    (second_network,) = train_networks(create_blueprint(), params, data)
    assert first_network.curve == second_network.curve


def test_weight_overflow_in_last_step_counts_as_diverged(data):
    params = SINGLE_STEP_PARAMS.model_copy(update={"lr": 1e30, "weight_decay": 1e30})
    for metadata, _, curve in train_networks(create_blueprint(), params, data):
        assert curve[0] < 3
        assert metadata.diverged


@pytest.mark.parametrize("lr", [1e4, 1e30])
def test_exploding_loss_counts_as_diverged(lr, data):
    params = TrainParams(seeds=2, epochs=2, batch_size=97, lr=lr)
    networks = train_networks(create_blueprint("relu", norm="none"), params, data)
    assert all(network.metadata.diverged for network in networks)


def test_seed_result_is_independent_of_chunk_and_thread_count(data, device):
    blueprint = create_blueprint("tanh")
    expected = train_networks(blueprint, MULTI_STEP_PARAMS, data, device)[2]
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1 if thread_count > 1 else 2)
    (actual,) = train_networks(blueprint, MULTI_STEP_PARAMS, data, device, seeds=range(2, 3))
    torch.set_num_threads(thread_count)
    np.testing.assert_allclose(actual.curve, expected.curve, rtol=1e-5)


def test_train_runs_snapshots_shorter_runs_from_longest(data, tmp_path, monkeypatch):
    def create_params(seed_count, epoch_count):
        return TrainParams(seeds=seed_count, epochs=epoch_count, batch_size=97, dropout=0.1)

    train_activation("dyt", ModelParams(), create_params(2, 2), data, tmp_path / "expected", CPU)
    example_counts = []
    monkeypatch.setattr(Progress, "advance", lambda _, count: example_counts.append(count))
    runs = {
        tmp_path / "short": create_params(2, 2),
        tmp_path / "long": create_params(2, 3),
        tmp_path / "more_seeds": create_params(5, 1),
    }
    train_runs("dyt", ModelParams(), runs, ClassificationData(data, CPU))
    assert sum(example_counts) == 601 * (2 * 3 + 3 * 1)  # 2 seeds for 3 epochs, and 3 for 1
    for path in (tmp_path / "expected").iterdir():
        assert path.read_bytes() == (tmp_path / "short" / path.name).read_bytes()
    assert [len(list(directory.glob("seed-*"))) for directory in runs] == [2, 2, 5]
    metadata, _ = read_checkpoint(tmp_path / "long/seed-1.safetensors")
    assert metadata.train["epochs"] == 3


def test_batch_order_depends_only_on_seed_and_epoch(data, device):
    def stack_orders(device, seeds, epoch_count):
        orders = iter_batch_orders(ClassificationData(data, device), seeds, epoch_count)
        return torch.stack(list(orders)).cpu()  # [epochs, seeds, examples]

    orders = stack_orders(device, [0, 1, 2], 2)
    single_seed_orders = stack_orders(CPU, [2], 3)
    assert (orders.sort().values == torch.arange(601)).all()
    assert len(orders.view(6, 601).unique(dim=0)) == 6
    assert orders[:, 2:].equal(single_seed_orders[:2])


@pytest.mark.parametrize(
    ("example_count", "expected"), [(60_000, 512), (5000, 50), (455, 4), (20, 4)]
)
def test_batch_size_scales_with_example_count_only_if_auto(example_count, expected):
    assert TrainParams().get_batch_size(example_count) == expected
    assert TrainParams(batch_size=512).get_batch_size(example_count) == 512


def test_split_seeds_covers_every_seed_in_small_chunks(data):
    params = TrainParams(seeds=201, epochs=1, batch_size=512)
    trainer = Trainer(create_blueprint(), params, ClassificationData(data, CPU))
    seed_chunks = trainer.split_seeds(range(201))
    assert [seed for seed_chunk in seed_chunks for seed in seed_chunk] == list(range(201))
    assert max(map(len, seed_chunks)) <= 12


def test_trainer_rejects_batch_over_memory_limit(data):
    blueprint = create_blueprint(kind="cnn", width=1024)
    with pytest.raises(UserError, match="over the limit"):
        Trainer(blueprint, SINGLE_STEP_PARAMS, ClassificationData(data, CPU))


@pytest.mark.parametrize(
    ("kind", "batch_sizes"),
    [("tests.example_plugins.build_batch_norm_mlp", [200, 200, 201]), ("cnn", [200, 200, 200, 1])],
)
def test_trainer_merges_last_single_example_only_if_required(kind, batch_sizes, data, device):
    blueprint = create_blueprint(kind=kind)
    params = TrainParams(seeds=1, epochs=3, batch_size=200, schedule="cosine")
    (network,) = train_networks(blueprint, params, data, device)
    reference = build_network(blueprint, next(iter_initial_weights(blueprint, [0])))
    expected = train_reference(reference, data, params, 0, batch_sizes)
    np.testing.assert_allclose(network.curve, expected, rtol=1e-3)
