"""Tests of reading `.npz` files."""

import tracemalloc

import numpy as np
import pytest

from actstress.data import npz
from actstress.data.fetch import load_dataset
from actstress.data.params import DataParams
from actstress.support.errors import UserError


def save_and_load(directory, arrays, x=lambda x: x, y=lambda y: y, **overrides):
    """Load `arrays` through a file, with `x` applied to the inputs and `y` to the labels."""
    transforms = {"x_train": x, "x_test": x, "y_train": y, "y_test": y}
    transformed = {key: transforms[key](values) for key, values in arrays.items()}
    np.savez(directory / "mine.npz", **transformed | overrides)
    return load_dataset(DataParams(file=str(directory / "mine.npz")))


@pytest.mark.parametrize(
    "changes",
    [
        {"x": lambda x: x.reshape(-1, 28, 28, 1)},
        {"x": lambda x: x.reshape(-1, 784)},
        {"x": lambda x: x.reshape(-1, 784) / 255},
        {"x": lambda x: x.astype(">i8")},
        {"x": lambda x: np.asfortranarray(x / 255)},
        {"x": lambda x: (x.astype(np.int16) - 128).astype(np.int8)},
        {"x": lambda x: x / np.float32(127.5) - 1},
        {"x": lambda x: x.astype(np.float16)},
        {"y": lambda y: y[:, None]},
        {"y": lambda y: np.eye(10)[y]},
        {"y": lambda y: y * 3.0 - 5},
        {"y": lambda y: y.astype(str)},
        {"y": lambda y: y.astype(bytes)},
    ],
)
def test_npz_gives_same_inputs_for_any_dtype_shape_or_label_encoding(
    changes, mnist_arrays, tmp_path
):
    data = save_and_load(tmp_path, mnist_arrays, **changes)
    assert (data.info.inputs, data.info.classes) == (784, 10)
    np.testing.assert_allclose(
        data.x_test * data.scaling.scale - 1,
        mnist_arrays["x_test"].reshape(-1, 784) / 127.5 - 1,
        atol=1e-6,
    )
    assert (data.y_train == mnist_arrays["y_train"]).all()
    assert (data.y_test == mnist_arrays["y_test"]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": lambda x: np.where(x > 9, np.nan, x)}, r"x_train\[0, 5, 13\] is nan"),
        ({"x": lambda x: x * 0}, "nothing to learn"),
        ({"x": lambda x: x.astype(object)}, r"x_train contains Python objects.*dtype=float"),
        ({"y_test": np.full(203, "a", object)}, r"y_test contains Python objects.*dtype=str"),
        ({"x": lambda x: x.T}, "examples on the first axis"),
        ({"y": lambda y: y / 4}, "whole numbers"),
        ({"y": lambda y: y * 0}, "classes, not 1"),
        ({"y_test": np.full(203, 11)}, "label 11"),
        ({"x_test": np.ones((203, 5))}, r"\(5,\) in x_test"),
        ({"x_test": np.ones((1, 5)), "y_test": [0]}, r"\(5,\) in x_test"),
        ({"x_test": np.ones((203, 28, 28, 3))}, r"\(28, 28\) in x_train but \(28, 28, 3\)"),
        ({"y": lambda y: np.eye(10 + len(y) % 3)[y]}, "11 columns in y_train but 12 in y_test"),
        (
            {"y_test": np.full(203, "1")},
            "y_test has dtype <U1; use text in both or numbers in both",
        ),
        ({"x_test": np.ones((0, 784))}, "expected a non-empty numeric array"),
    ],
)
def test_npz_rejects_invalid_arrays(changes, message, mnist_arrays, tmp_path):
    with pytest.raises(UserError, match=message):
        save_and_load(tmp_path, mnist_arrays, **changes)


@pytest.mark.parametrize("shape", [(28, 28), (784,)])
@pytest.mark.parametrize(
    ("rescale", "expected_range"),
    [(lambda x: x / 255, "0 to 1"), (lambda x: x * 2.0 - 255, "-255 to 255")],
)
def test_npz_rejects_rescaled_test_set(rescale, expected_range, shape, mnist_arrays, tmp_path):
    x_test = rescale(mnist_arrays["x_test"]).reshape(-1, *shape)
    with pytest.raises(UserError, match=f"from 0 to 255 but x_test from {expected_range}"):
        save_and_load(tmp_path, mnist_arrays, x=lambda x: x.reshape(-1, *shape), x_test=x_test)


def test_npz_accepts_column_drift_but_rejects_rescaled_column(tmp_path):
    x = np.column_stack([np.random.default_rng(0).normal(size=(100, 3)), np.arange(100)])
    y = np.arange(100) % 2
    arrays = {"x_train": x[:90], "y_train": y[:90], "x_test": x[90:], "y_test": y[90:]}
    assert save_and_load(tmp_path, arrays).info.split is None
    with pytest.raises(
        UserError, match="in column 3, x_train ranges from 0 to 89 but x_test from 9"
    ):
        save_and_load(tmp_path, arrays, x_test=x[90:] * [1, 1, 1, 100])


@pytest.mark.parametrize("names", [("X_train", "Y_train"), ("X", "y")])
def test_npz_without_test_set_gets_deterministic_stratified_split(names, tmp_path):
    labels = np.repeat(["common", "rare", "pair"], [90, 10, 2])
    inputs = np.arange(102)[:, None] + np.zeros((1, 2))
    np.savez(tmp_path / "mine.npz", **dict(zip(names, (inputs, labels), strict=True)))
    params = DataParams(file=str(tmp_path / "mine.npz"))
    data = load_dataset(params)
    assert data.info == load_dataset(params).info
    assert data.info.split.test_share == 0.2
    assert data.info.labels == ("common", "pair", "rare")
    assert np.bincount(data.y_test).tolist() == [18, 1, 2]
    assert data.info.majority == pytest.approx(100 * 18 / 21)
    train_indices = np.rint(data.x_train[:, 0] + data.info.low).astype(int)
    test_indices = np.rint(data.x_test[:, 0] + data.info.low).astype(int)
    assert sorted([*train_indices, *test_indices]) == list(range(102))
    assert labels[test_indices].tolist() == [data.info.labels[index] for index in data.y_test]


@pytest.mark.parametrize(
    ("dtype", "shape"), [("i1", (4000, 16, 16, 3)), ("f4", (4000, 16, 16)), ("f4", (20_000, 50))]
)
def test_npz_peak_memory_is_under_three_times_array_size(dtype, shape, tmp_path):
    x = np.random.default_rng(0).normal(0, 20, shape).astype(dtype)
    np.savez(tmp_path / "mine.npz", x=x, y=np.arange(len(x)) % 2)
    tracemalloc.start()
    load_dataset(DataParams(file=str(tmp_path / "mine.npz"))).save(tmp_path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 3 * x.nbytes


def test_npz_rejects_missing_incomplete_corrupt_or_oversized_file(
    mnist_arrays, tmp_path, monkeypatch
):
    params = DataParams(file=str(tmp_path / "mine.npz"))
    with pytest.raises(UserError, match="there is no file"):
        load_dataset(params)
    np.savez(params.file, X_train=[1])
    with pytest.raises(UserError, match=r"lacks y_train \(it has X_train\)"):
        load_dataset(params)
    (tmp_path / "mine.npz").write_text("a,b\n1,2\n")
    with pytest.raises(UserError, match="cannot be read"):
        load_dataset(params)
    monkeypatch.setattr(npz, "MAX_INPUT_BYTES", 1000)
    with pytest.raises(UserError, match="use a subset"):
        save_and_load(tmp_path, mnist_arrays)
