"""`compare_models`."""

from copy import deepcopy

import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import actstress
from actstress import UserError
from actstress.experiments import compare_models as module


class Snake(nn.Module):
    def forward(self, x):
        return x + x.sin() ** 2


class FunctionalNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(1, 10, 8), nn.Linear(10, 3)

    def forward(self, x):
        return self.last(self.first(x).relu().flatten(1))


def build_cnn(activation, seed):
    torch.manual_seed(seed)
    convolutions = nn.Conv2d(1, 10, 5), activation(), nn.MaxPool2d(2), nn.Conv2d(10, 10, 2)
    return nn.Sequential(*convolutions, activation(), nn.Flatten(), nn.Linear(10, 3))


@pytest.fixture(autouse=True)
def use_temporary_directory(monkeypatch, tmp_path, captured_figures):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def models():
    activations = {"gelu": nn.GELU, "mine": Snake}
    return {name: [build_cnn(cls, seed) for seed in range(2)] for name, cls in activations.items()}


@pytest.fixture
def batches():
    torch.manual_seed(0)
    return [(torch.rand(20, 1, 8, 8), torch.randint(3, (20,)))]


@pytest.fixture
def return_score_tables(monkeypatch):
    """Make `compare_models` return the tables that it would compare."""
    monkeypatch.setattr(module, "write_comparison", lambda results, *args: results)


def get_conditions(scores):
    return scores.groupby("site")["distortion"].agg(set).to_dict()


@pytest.mark.usefixtures("return_score_tables")
def test_default_suite_distorts_custom_activations_like_built_in_ones(models, batches):
    scores = actstress.compare_models(models, batches, masks=2, seed=3)["mine"]
    assert get_conditions(scores) == {
        "activations": {"deletion", "spike", "noise", "quantize"},
        "weights": {"quantize", "prune"},
        "input": {"gaussian_noise", "blur", "pgd"},
    }
    expected = actstress.stress(
        models["mine"][1], batches, {"activations": Snake}, {"noise": {}}, 2, 4, ece=True
    )
    actual = scores.query("seed == 1 and distortion == 'noise'")
    assert actual[list(expected)].to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.usefixtures("return_score_tables")
@pytest.mark.parametrize(
    ("sites", "distortions", "expected"),
    [
        (None, {"blur": [1]}, {"input": {"blur"}}),
        (None, {"spike": {}, "prune": {}}, {"activations": {"spike"}, "weights": {"prune"}}),
        ("1", {"spike": {}, "prune": {}}, {"1": {"spike", "prune"}}),
    ],
)
def test_sites_and_distortions_replace_defaults(models, batches, sites, distortions, expected):
    results = actstress.compare_models(models, batches, sites=sites, distortions=distortions)
    assert get_conditions(results["gelu"]) == expected


@pytest.mark.usefixtures("return_score_tables")
def test_default_suite_omits_image_distortions_for_tables():
    models = {name: [nn.Sequential(nn.Linear(4, 10), nn.Tanh(), nn.Linear(10, 2))] for name in "ab"}
    batches = [(torch.randn(9, 4), torch.randint(2, (9,)))]
    scores = actstress.compare_models(models, batches, masks=1)["a"]
    assert set(scores["site"]) == {"activations", "weights"}


@pytest.mark.parametrize(
    ("create_entry", "message"),
    [
        (lambda modules: modules[:1], "equal lengths"),
        (lambda modules: modules[0], "list of modules"),
        (lambda modules: [modules[0]] * 2, "more than once"),
        (lambda modules: [FunctionalNetwork() for _ in modules], "only some activations are"),
    ],
)
def test_compare_models_rejects_incomparable_models(models, batches, create_entry, message):
    with pytest.raises(UserError, match=message):
        actstress.compare_models(models | {"mine": create_entry(models["mine"])}, batches)


@pytest.mark.usefixtures("return_score_tables")
def test_identical_models_get_equal_scores_from_shuffling_loader(models, batches):
    loader = DataLoader(TensorDataset(*batches[0]), 6, shuffle=True, drop_last=True)
    copies = {"a": models["gelu"], "b": deepcopy(models["gelu"])}
    results = actstress.compare_models(copies, loader, distortions={"gaussian_noise": {}})
    assert results["a"].equals(results["b"])


@pytest.mark.usefixtures("return_score_tables")
def test_shared_activation_module_is_distorted_like_separate_modules(models, batches):
    shared_models = deepcopy(models["gelu"])
    for model in shared_models:
        model[4] = model[1]
    pairs = {"separate": models["gelu"], "shared": shared_models}
    results = actstress.compare_models(pairs, batches, distortions={"quantize": [8]})
    expected = results["separate"]["loss"].tolist()
    assert results["shared"]["loss"].tolist() == pytest.approx(expected, abs=0.01)


def test_compare_models_rejects_unlabelled_data(models, batches):
    with pytest.raises(UserError, match="`data` has no labels"):
        actstress.compare_models(models, [batches[0][0]])


def test_compare_models_rejects_oversized_loader(models, batches, monkeypatch):
    monkeypatch.setattr(module, "MAX_LOADED_BYTES", 100)
    with pytest.raises(UserError, match="pass a subset"):
        actstress.compare_models(models, iter(batches))


def test_diverged_model_is_reported_and_leaves_comparisons_undecided(models, batches, tmp_path):
    nn.init.constant_(models["mine"][0][0].bias, torch.nan)
    report = actstress.compare_models(models, batches, tmp_path, distortions={"prune": {}})
    is_diverged = (report.seeds["result"] == "mine") & (report.seeds["seed"] == 0)
    assert is_diverged.any() and report.seeds["accuracy"].isna().equals(is_diverged)
    assert (report.changes["diverged"] == 1).all()
    assert "Some seeds diverged" in report.finding and "more seeds" not in report.finding


def test_compare_models_rejects_name_whose_models_all_diverged(models, batches):
    for model in models["mine"]:
        nn.init.constant_(model[0].bias, torch.inf)
    with pytest.raises(UserError, match=r"models\['mine'\]`: every model"):
        actstress.compare_models(models, batches)


@pytest.mark.parametrize("error_type", [RuntimeError, KeyboardInterrupt])
def test_late_error_keeps_finished_scores(models, batches, tmp_path, error_type):
    def raise_error(*_):
        raise error_type

    arguments = {"out": tmp_path, "distortions": {"blur": [0, 1]}}
    with (
        models["mine"][1].register_forward_hook(raise_error),
        pytest.raises(error_type, match=r"partial-scores-1\.csv"),
    ):
        actstress.compare_models(models, batches, **arguments)
    report = actstress.compare_models(models, batches, **arguments)
    (path,) = tmp_path.glob("partial-scores-*")  # the second call removes only its own
    keys = ["result", "seed", "level"]
    saved = pd.read_csv(path).set_index(keys)["loss"]
    expected = report.seeds.set_index(keys)["loss"].drop(("mine", 1))
    assert saved.to_dict() == pytest.approx(expected.to_dict())
    results = dict(iter(pd.read_csv(path).groupby("result", sort=False)))
    assert set(actstress.compare(results, tmp_path).changes["seeds"]) == {1}


@pytest.mark.usefixtures("return_score_tables")
def test_compare_models_calls_stress_once_for_each_model(models, batches, monkeypatch):
    scored_models = []

    def record_stress(model, *args, **kwargs):
        scored_models.append(model)
        return actstress.stress(model, *args, **kwargs)

    monkeypatch.setattr(module, "stress", record_stress)
    distortions = {"spike": {}, "prune": {}, "blur": {}}
    actstress.compare_models(models, batches, distortions=distortions, masks=1)
    assert len(scored_models) == 4


@pytest.mark.usefixtures("return_score_tables")
@pytest.mark.parametrize("wrap", [lambda types: types, lambda types: {"hidden": types}])
def test_types_in_sites_and_defences_are_alternatives(models, batches, wrap):
    options = {"distortions": {"noise": [0, 0.5]}, "masks": 2}
    defences = {nn.GELU: torch.tanh, Snake: torch.sin}
    results = actstress.compare_models(
        models, batches, sites=wrap([nn.GELU, Snake]), defences=defences, **options
    )
    for name, cls in (("gelu", nn.GELU), ("mine", Snake)):
        expected = actstress.stress(
            models[name][0], batches, wrap([cls]), defences={cls: defences[cls]}, **options
        )
        pd.testing.assert_frame_equal(results[name].query("seed == 0")[list(expected)], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": [nn.GELU, "0"]}, r"\['mine'\]\[0\].*no GELU module"),
        ({"sites": [nn.GELU, Snake, nn.Tanh]}, "no Tanh module"),
        ({"defences": {nn.GELU: "clamp"}}, r"\['mine'\]\[0\].*no GELU module"),
    ],
)
def test_unmatched_type_is_rejected_before_scoring(models, batches, monkeypatch, options, message):
    monkeypatch.setattr(module, "stress", None)
    with pytest.raises(UserError, match=message):
        actstress.compare_models(models, batches, **options)


@pytest.mark.filterwarnings("ignore:deletion 0.01 changes none")
def test_report_states_data_sites_defences_and_omitted_levels(models, batches, tmp_path):
    actstress.compare_models(
        models,
        batches * 2,
        tmp_path,
        distortions={"deletion": [0, 0.01, 0.5], "prune": [0.5]},
        masks=1,
        defences={(nn.GELU, Snake): "clamp"},
    )
    page = (tmp_path / "README.md").read_text("utf-8")
    assert "the same 40 examples of 1 × 8 × 8 values" in page
    assert "with these defences: clamp" in page
    assert "| activations | Deletion | 0.5 | 0.01 |" in page
    assert "| activations | 1, 4 |" in page and "| defence clamp | 1, 4 |" in page


def test_compare_models_rejects_unknown_metric_before_scoring(models):
    with pytest.raises(UserError, match=r"metric.*los"):
        actstress.compare_models(models, data=[], metric="los", higher_is_better=False)


def test_compare_models_rejects_output_conflict_before_scoring(models, tmp_path):
    (tmp_path / "README.md").write_text("mine", "utf-8")
    with pytest.raises(UserError, match=r"README\.md"):
        actstress.compare_models(models, data=[], out=tmp_path)


def test_compare_models_rejects_unknown_direction_before_scoring(models):
    with pytest.raises(UserError, match="direction is unknown"):
        actstress.compare_models(models, data=[], metric=lambda outputs, targets: 0)


def test_report_tests_custom_metric_in_its_direction(models, batches, tmp_path):
    def compute_squared_logits(outputs, targets):
        return {"energy": outputs.square().mean()}

    report = actstress.compare_models(
        models,
        batches,
        tmp_path,
        distortions={"prune": [0, 0.5]},
        metric=compute_squared_logits,
        higher_is_better=False,
    )
    energies = {
        name: sum(model(batches[0][0]).square().mean().item() for model in modules) / len(modules)
        for name, modules in models.items()
    }
    clean_changes = report.changes.query("measure == 'clean'")["mean"].tolist()
    assert clean_changes == pytest.approx([energies["mine"] - energies["gelu"]], rel=1e-4)
    assert "energy" in report.text
