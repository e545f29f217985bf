"""Parsing a sweep's options into a grid of runs."""

import pytest

from actstress.config.grid import parse_grid
from actstress.support.errors import UserError


@pytest.mark.parametrize(
    ("override", "expected_values"),
    [
        ("train.epochs=3,12, 60", ["3", "12", "60"]),
        ("train.lr=1e-3,0.01", ["0.001", "0.01"]),
        ("train.epochs=range(2,7,2)", ["2", "4", "6"]),
        ("model.norm=choice(rms,none)", ["rms", "none"]),
        ("model.bottleneck=null,4", ["null", "4"]),
        ("activations=[tanh,gelu],[relu, gelu]", ["[tanh, gelu]", "[relu, gelu]"]),
        ("data.file=données.csv,'a, b.csv'", ["données.csv", "a, b.csv"]),
        ("train.mask={level: 0.5},{level: 1}", ["{level: 0.5}", "{level: 1}"]),
    ],
)
def test_parse_grid_expands_sweep_syntax(override, expected_values):
    actual = [list(run.settings.values()) for run in parse_grid(None, [override]).runs]
    assert actual == [[value] for value in expected_values]


def test_parse_grid_builds_product_and_applies_single_values_to_all_runs():
    overrides = [
        "train.epochs=3,12",
        "activations=[tanh,gelu]",
        "~distortions.noise",
        "model.width=4,8",
    ]
    runs = parse_grid(None, overrides).runs
    actual = [(run.params.train.epochs, run.params.model.width) for run in runs]
    assert actual == [(3, 4), (3, 8), (12, 4), (12, 8)]
    assert runs[1].name == "train.epochs=3, model.width=8"
    assert all(len(run.params.activation_names) == len(run.params.distortions) == 2 for run in runs)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.epochs=3"], "nothing is swept"),
        (["train.epoch=3,4"], "did you mean 'epochs'"),
        (["train.epochs=3,0"], "train.epochs=0: "),
        (["train.lr=0.001,1e-3"], "same params"),
        (["data.file=custom.csv", "data.name=mnist,fashion_mnist"], "data.file overrides"),
        (["train.lr=1,2", "train.lr=3"], "given twice"),
        (["train.lr=interval(0,1)"], "lists no values"),
        (["train.epochs=range(1,1000000000)"], "over 1,000 runs"),
        (["report.baseline=tanh,gelu"], "changes no score"),
    ],
)
def test_parse_grid_rejects_invalid_overrides(overrides, message):
    with pytest.raises(UserError, match=message):
        parse_grid(None, overrides)
