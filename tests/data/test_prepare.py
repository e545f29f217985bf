"""Tests of `prepare`, which converts new examples to a checkpoint's inputs."""

import numpy as np
import pandas as pd
import pytest
import torch

import actstress
from actstress.data.fetch import load_dataset
from actstress.data.params import DataParams
from actstress.support.errors import UserError
from tests.data.test_images import RGB_PIXELS, write_images
from tests.models.test_checkpoints import train_checkpoint

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": RNG.integers(20, 80, 60),
        "smoker": RNG.random(60) > 0.5,
        "a=b": RNG.choice(["Rome", "Zürich"], 60),
        "fee": RNG.choice(["$3.5", "$12"], 60),
        "label": RNG.choice(["ill", "well"], 60),
    }
)
PIXELS = RNG.integers(256, size=(40, 8, 8)).astype(np.float32)
TABLE = RNG.normal([50, 3000, 7], [10, 900, 2], (40, 3))
SMALL_VALUE_TABLE = RNG.normal([6, 3, 4], [2, 1, 2], (40, 3))


def create_checkpoint(path):
    """Return a checkpoint for the data in `path`, and all of that data as network inputs."""
    data = load_dataset(DataParams(file=str(path)))
    stored = torch.from_numpy(np.concatenate([data.x_train, data.x_test]))
    return train_checkpoint(path.with_name("out"), data), data.scaling.to_network_inputs(stored)


def has_same_rows(actual, expected):
    return sorted(actual.flatten(1).tolist()) == sorted(expected.tolist())


@pytest.fixture
def csv_checkpoint_and_inputs(tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    return create_checkpoint(tmp_path / "rows.csv")


def test_prepare_ignores_category_spelling_and_column_order(csv_checkpoint_and_inputs):
    checkpoint, expected = csv_checkpoint_and_inputs
    respelled = FRAME.assign(**{"a=b": FRAME["a=b"].str.upper() + " "}).iloc[:, ::-1]
    actual = actstress.prepare(checkpoint, respelled)
    assert has_same_rows(actual, expected)
    assert actstress.prepare(checkpoint, FRAME[7:8]).equal(actual[7:8])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (FRAME.drop(columns="smoker"), "lacks the column 'smoker'"),
        (FRAME.assign(**{"a=b": "Roma"}), "unknown category 'Roma'"),
        (FRAME.assign(age=np.nan), "NaN"),
        (FRAME.assign(fee="1,250"), "not an unambiguous number"),
        (FRAME.to_numpy(), "pass a DataFrame"),
        (pd.DataFrame(FRAME.to_numpy()), "name the DataFrame's columns"),
    ],
)
def test_prepare_rejects_invalid_rows(rows, message, csv_checkpoint_and_inputs):
    checkpoint, _ = csv_checkpoint_and_inputs
    with pytest.raises(UserError, match=message):
        actstress.prepare(checkpoint, rows)


def test_prepare_accepts_image_paths_or_arrays(tmp_path):
    write_images(tmp_path / "photos")
    checkpoint, expected = create_checkpoint(tmp_path / "photos")
    actual = actstress.prepare(checkpoint, sorted(tmp_path.glob("photos/*/*")))
    assert actual.shape == (10, 3, 4, 6)
    assert has_same_rows(actual, expected)
    assert actstress.prepare(checkpoint, RGB_PIXELS[None]).equal(actual[:1])
    with pytest.raises(UserError, match=r"expected \(3, 4, 6\), as in training"):
        actstress.prepare(checkpoint, np.ones((2, 72)))


@pytest.mark.parametrize(
    ("x_train", "rescaled"),
    [
        (PIXELS, PIXELS / 255),
        (PIXELS, PIXELS[:1] / 255),
        (PIXELS / 255, PIXELS),
        (PIXELS / 255, PIXELS / 127.5 - 1),
        (PIXELS / 127.5 - 1, PIXELS / 255),
        (TABLE, (TABLE - TABLE.mean(0)) / TABLE.std(0)),
        (TABLE, TABLE * [1, 1000, 1]),
        (PIXELS // 16, PIXELS // 16 / 15),
        (PIXELS // 16, (PIXELS - PIXELS.mean()) / PIXELS.std()),
        (
            SMALL_VALUE_TABLE,
            (SMALL_VALUE_TABLE - SMALL_VALUE_TABLE.mean(0)) / SMALL_VALUE_TABLE.std(0),
        ),
        (
            SMALL_VALUE_TABLE,
            (SMALL_VALUE_TABLE - SMALL_VALUE_TABLE.min(0)) / np.ptp(SMALL_VALUE_TABLE, axis=0),
        ),
    ],
)
def test_prepare_rejects_other_range_and_accepts_any_training_example(x_train, rescaled, tmp_path):
    np.savez(tmp_path / "data.npz", X=x_train, y=np.arange(40) % 2)
    checkpoint, expected = create_checkpoint(tmp_path / "data.npz")
    actual = torch.cat([actstress.prepare(checkpoint, example[None]) for example in x_train])
    assert has_same_rows(actual, expected)
    with pytest.raises(UserError, match="with no scaling of your own"):
        actstress.prepare(checkpoint, rescaled)
    assert len(actstress.prepare(checkpoint, rescaled, check_range=False)) == len(rescaled)


@pytest.mark.parametrize(
    ("x_train", "examples"),
    [(PIXELS, PIXELS[:1] // 60), (TABLE, TABLE[0] + RNG.normal(0, 0.01, (20, 3)))],
    ids=["dark image", "perturbations of a row"],
)
def test_prepare_accepts_narrow_range_in_original_units(x_train, examples, tmp_path):
    np.savez(tmp_path / "data.npz", X=x_train, y=np.arange(40) % 2)
    checkpoint, _ = create_checkpoint(tmp_path / "data.npz")
    assert len(actstress.prepare(checkpoint, examples)) == len(examples)
