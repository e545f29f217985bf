"""Tests of reading CSV files."""

import numpy as np
import pandas as pd
import pytest

from actstress.data import csv_columns, table
from actstress.data.fetch import load_dataset
from actstress.data.params import DataParams
from actstress.support.errors import UserError

ROW_COUNT = 24
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "change": RNG.normal(size=ROW_COUNT).round(2),
        "income": RNG.integers(500, 5000, ROW_COUNT),
        "city": np.resize(["Zürich", "Oslo, Norway", "NA", "Oslo, Norway"], ROW_COUNT),
        "drink": np.resize(["thé", "café", "eau"], ROW_COUNT),
    }
)
PLAIN_CSV = FRAME.to_csv(index=False)
GERMAN_CSV = FRAME.to_csv(index=False, sep=";", decimal=",")
INPUT_NAMES = ("change", "income", "city=Zürich", "city=Oslo, Norway", "city=NA")


def make_csv_with_cell(row_index, column, text):
    """Return `FRAME` as a CSV with one cell replaced. The header has `row_index` 1."""
    frame = FRAME.astype(object)
    frame.loc[row_index - 2, column] = text
    return frame.to_csv(index=False)


def make_csv_with_columns(**columns):
    """Return `FRAME` as a CSV with `columns` added or replaced."""
    return FRAME.assign(**columns).to_csv(index=False)


CSV_VARIANTS = {
    "semicolons and decimal commas": GERMAN_CSV,
    "Windows-1252 and CRLF": GERMAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "a byte-order mark": PLAIN_CSV.encode("utf-8-sig"),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "a title and empty rows": "Survey, 2020;;;\n;;;\n"
    + GERMAN_CSV.replace("eau\n", "eau\n;;;\n\n"),
    "trailing separators": PLAIN_CSV.replace("\n", ",,\n"),
    "no header": FRAME.to_csv(index=False, header=False),
    "an index": FRAME.set_axis(RNG.permutation(ROW_COUNT)).to_csv(),
    "identifiers": make_csv_with_columns(
        label=FRAME["drink"], drink=[f"p{index}" for index in range(ROW_COUNT)]
    ),
    "row numbers": make_csv_with_columns(Label=FRAME["drink"], drink=range(1, ROW_COUNT + 1)),
    "money": make_csv_with_columns(income=FRAME["income"].map("${:,}".format)),
    "another spelling": make_csv_with_cell(2, "drink", " THE\u0301 "),
}
INVALID_CSV_BY_MESSAGE = {
    "row 7, column 'income' has no value": make_csv_with_cell(7, "income", ""),
    "row 9, column 'change' has no value": "Title\n\n" + make_csv_with_cell(7, "change", "n/a"),
    "row 3, column 'city' has no value": make_csv_with_cell(3, "city", ""),
    "row 4, column 'drink' has no value": make_csv_with_cell(4, "drink", "?"),
    "row 2, column 'change' contains '#DIV/0!'": make_csv_with_cell(2, "change", "#DIV/0!"),
    "row 4 has more than the table's 4 cells": PLAIN_CSV.replace("eau\n", "eau,plate\n", 1),
    "class 'total' has one example": PLAIN_CSV + "1,2,NA,total\n",
    "expected a whole number or text.*data.label": make_csv_with_columns(label=FRAME["change"]),
    "the label column is empty": make_csv_with_columns(drink=""),
    "'income' has units": make_csv_with_columns(income=FRAME["income"].map("{} kg".format)),
    "'1.250' may have a decimal mark or": "x;y\n" + "1.250;a\n950;b\n" * 5,
    "2 columns are named 'label'": PLAIN_CSV.replace("city,drink", "label,label"),
    "not plain text": PLAIN_CSV.encode("utf-16"),
    "no table": "",
}


@pytest.fixture
def load_csv(tmp_path):
    def write_and_load(content, label=None):
        path = tmp_path / "mine.CSV"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(DataParams(file=str(path), label=label))

    return write_and_load


def test_csv_keeps_numbers_and_one_hot_encodes_text(load_csv):
    data = load_csv(PLAIN_CSV)
    info = data.info
    assert info.columns == INPUT_NAMES
    assert info.labels == ("café", "eau", "thé")
    low, high = np.array(info.low), np.array(info.high)
    stored = np.concatenate([data.x_train, data.x_test])
    raw_inputs = low + stored * data.scaling.scale / 2 * (high - low)
    rows = FRAME.set_index("income").loc[np.rint(raw_inputs[:, 1])]
    assert len(rows) == ROW_COUNT
    np.testing.assert_allclose(raw_inputs[:, 0], rows["change"], atol=1e-5)
    np.testing.assert_allclose(raw_inputs[:, 4], rows["city"] == "NA", atol=1e-5)
    actual_labels = [info.labels[index] for index in (*data.y_train, *data.y_test)]
    assert actual_labels == rows["drink"].tolist()


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_has_same_fingerprint_as_plain_csv(variant, load_csv, monkeypatch):
    expected = load_csv(PLAIN_CSV)
    monkeypatch.setattr(csv_columns, "CHUNK_CELL_COUNT", 1)
    monkeypatch.setattr(csv_columns, "MIN_CHUNK_ROWS", 5)
    assert load_csv(CSV_VARIANTS[variant]).info.fingerprint == expected.info.fingerprint


def test_csv_treats_default_pandas_column_names_as_header(load_csv):
    frame = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 3)))
    frame[3] = np.arange(ROW_COUNT) % 4
    info = load_csv(frame.to_csv(index=False)).info
    assert (info.train_examples + info.test_examples, info.labels) == (ROW_COUNT, None)


@pytest.mark.parametrize("has_header", [True, False])
def test_csv_with_text_ids_keeps_all_rows(has_header, load_csv):
    frame = FRAME.assign(
        city=[f"p{index}" for index in range(ROW_COUNT)], drink=np.arange(ROW_COUNT) % 2
    )
    info = load_csv(frame.to_csv(index=False, header=has_header)).info
    assert (info.train_examples + info.test_examples, info.inputs) == (ROW_COUNT, 2)


def test_csv_prints_note_only_for_inferred_label_column(load_csv, capsys):
    load_csv(PLAIN_CSV, "drink")
    load_csv(PLAIN_CSV.replace("drink", "Label"))
    assert not capsys.readouterr().out
    load_csv(PLAIN_CSV)
    assert "the last column, 'drink'" in capsys.readouterr().out


def test_csv_accepts_any_column_as_label(load_csv):
    assert load_csv(PLAIN_CSV.replace("NA", "-"), "City").info.labels == (
        "-",
        "Oslo, Norway",
        "Zürich",
    )


def test_csv_treats_numbers_with_recurring_text_as_categories(load_csv):
    columns = load_csv(
        make_csv_with_columns(city=np.resize(["2", "3", "4", "5+"], ROW_COUNT))
    ).info.columns
    assert columns[2:] == ("city=2", "city=3", "city=4", "city=5+")


@pytest.mark.parametrize("message", INVALID_CSV_BY_MESSAGE)
def test_csv_error_names_cause(message, load_csv):
    with pytest.raises(UserError, match=message):
        load_csv(INVALID_CSV_BY_MESSAGE[message])


def test_csv_unknown_label_column_suggests_nearest_name(load_csv):
    with pytest.raises(UserError, match="did you mean 'drink'"):
        load_csv(PLAIN_CSV, label="drinks")


@pytest.mark.parametrize(
    ("module", "limit_name", "limit"),
    [
        (table, "MAX_FILE_BYTES", 99),
        (csv_columns, "MAX_INPUT_BYTES", 8 * 4 * ROW_COUNT),
        (table, "MAX_CATEGORY_COUNT", 2),
    ],
)
def test_csv_rejects_table_over_size_limit(module, limit_name, limit, load_csv, monkeypatch):
    monkeypatch.setattr(module, limit_name, limit)
    with pytest.raises(UserError, match=r"use a subset|at most 2"):
        load_csv(PLAIN_CSV)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("row", RNG.permutation(ROW_COUNT)),
        ("row", np.delete(np.arange(ROW_COUNT + 1), 7)),
        ("Unnamed: 0", 90 * RNG.permutation(ROW_COUNT)),
        ("patient_id", 1000 * RNG.permutation(ROW_COUNT)),
        ("PATIENTID", 1000 * RNG.permutation(ROW_COUNT)),
        ("id", np.arange(ROW_COUNT) // 2),
        ("No", np.resize(np.arange(ROW_COUNT - 1), ROW_COUNT)),
        ("PassengerId", np.resize(77 * np.arange(20), ROW_COUNT)),
    ],
    ids=[
        "shuffled",
        "one value skipped",
        "pandas index",
        "sparse",
        "name without separator",
        "all duplicated",
        "one duplicated",
        "some duplicated",
    ],
)
def test_csv_excludes_id_column(name, values, load_csv, capsys):
    frame = FRAME.copy()
    frame.insert(1, name, values)
    assert load_csv(frame.to_csv(index=False)).info.columns == INPUT_NAMES
    assert f"column {name!r}" in capsys.readouterr().out


def test_csv_keeps_unique_integers_unless_sorted(load_csv):
    acid = 1000 * RNG.permutation(ROW_COUNT)
    frame = FRAME.assign(acid=acid, **{"Air Quality Index": acid})
    assert len(load_csv(frame.to_csv(index=False), "drink").info.columns) == len(INPUT_NAMES) + 2
    with pytest.raises(
        UserError, match=r"'acid' has unique integers in sorted order.* shuffle the rows"
    ):
        load_csv(FRAME.assign(acid=np.sort(acid)).to_csv(index=False), "drink")


@pytest.mark.parametrize("closing_index", [4, 20])
def test_csv_rejects_rows_joined_by_stray_quote(closing_index, load_csv):
    remarks = {3: '"as new\tor so', closing_index: 'lid is 12"'}
    lengths = [index % 5 for index in range(ROW_COUNT)]
    if closing_index > 15:
        lengths[15] = "NA"  # a missing value in one of the joined rows
    rows = (
        f"{index / 7}\t{remarks.get(index, 'none')}\t{length}\t{'ab'[index % 2]}\n"
        for index, length in enumerate(lengths)
    )
    message = f"row 5, column 'remark', is closed only {closing_index - 3} "
    with pytest.raises(UserError, match=message):
        load_csv("mass\tremark\tlength\tlabel\n" + "".join(rows))


def test_csv_accepts_newlines_and_separators_in_quoted_cell(load_csv):
    info = load_csv(make_csv_with_cell(5, "city", "Rome, Lazio, Italy\nor, nearby")).info
    assert info.train_examples + info.test_examples == ROW_COUNT


def test_csv_rejects_too_many_columns_before_reading_rows(load_csv, monkeypatch):
    monkeypatch.setattr(table, "read_columns", None)
    with pytest.raises(UserError, match="over 1,000,000 columns"):
        load_csv(("1," * 1_000_001 + "a\n") * 3)
