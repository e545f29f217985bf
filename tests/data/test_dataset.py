"""Tests of a data set's metadata, scaling and layout."""

import json

import numpy as np
import pytest

from actstress.data.dataset import Dataset
from actstress.data.fetch import load_dataset
from actstress.data.info import DataInfo
from actstress.data.params import DataParams


def make_dataset(x_train, x_test=None):
    x_test = x_train if x_test is None else x_test
    y_train, y_test = np.arange(len(x_train)) % 2, np.arange(len(x_test)) % 2
    arrays = {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}
    return Dataset.from_arrays("synthetic", arrays)


def scale_test_inputs(data):
    return data.x_test * data.scaling.scale - 1


@pytest.fixture
def table():
    return np.random.default_rng(0).normal(size=(500, 4))


def test_mnist_fingerprint_and_scaling_are_stable():
    data = load_dataset(DataParams())
    assert data.info.fingerprint.startswith("f0b887fc788e917e")
    assert data.scaling.scale == 2 / 255
    assert data.info.shape == (1, 28, 28)
    assert data.info.majority == 11.35


def test_data_info_accepts_missing_optional_fields():
    sizes = {"inputs": 4, "classes": 2, "train_examples": 9, "test_examples": 3}
    info = DataInfo(name="old", low=0, high=255, fingerprint="f0", **sizes)
    assert (info.shape, info.split, info.majority) == ((4,), None, None)


@pytest.mark.parametrize("shape", [(500, 4), (500, 4, 1)])
def test_scaling_is_invariant_to_column_units(shape, table):
    data = make_dataset((table * [1, 1e6, 1e-9, 10] + [0, 0, 0, 2e9]).reshape(shape))
    np.testing.assert_allclose(
        scale_test_inputs(data), (table - table.mean(0)) / table.std(0), atol=0.01
    )
    assert data.info.image is None
    assert data.x_train.dtype == np.float32


@pytest.mark.parametrize("column_indices", [[0], [0, 1, 2, 3]])
def test_scaling_ignores_and_clips_outliers(column_indices, table):
    with_outliers = table.copy()
    with_outliers[:10, column_indices] = -9999
    actual = scale_test_inputs(make_dataset(with_outliers))
    np.testing.assert_allclose(actual[10:], scale_test_inputs(make_dataset(table))[10:], atol=0.1)
    assert actual.min() == -5


def test_scaling_keeps_nearly_constant_columns_small(table):
    table[:, 0] = 7
    table[:, 1] = np.where(table[:, 1] > 0, 0.3, 0.1 + 0.2)
    table[:, 2] = np.arange(500) == 0
    actual = scale_test_inputs(make_dataset(table, table + np.array([1, 0, 0, 0])))
    np.testing.assert_allclose(actual[:, :2], [[1 / 7, 0]] * 500, atol=1e-3)
    np.testing.assert_allclose(actual[:2, 2], [5, 0], atol=0.02)


def test_saved_info_reproduces_scaling(table, tmp_path):
    raw_inputs = np.exp(3 * table)
    make_dataset(raw_inputs[:400], raw_inputs[400:]).save(tmp_path)
    info = json.loads((tmp_path / "info.json").read_text())
    low, high = np.array(info["low"]), np.array(info["high"])
    expected = np.clip(2 * (raw_inputs[400:] - low) / (high - low) - 1, -info["clip"], info["clip"])
    np.testing.assert_allclose(scale_test_inputs(Dataset.load(tmp_path)), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 5, 6), (1, 5, 6), (7, 5, 5)])
def test_dataset_stores_images_channels_first(shape):
    images = np.random.default_rng(0).integers(256, size=(50, *shape), dtype=np.uint8)
    layouts = [images]
    if shape[0] <= 4:
        layouts.append(np.moveaxis(images, 1, -1).copy())
    for data in map(make_dataset, layouts):
        assert data.info.image == shape
        assert data.x_train.flags.c_contiguous
        assert (data.x_train.reshape(images.shape) == images).all()
