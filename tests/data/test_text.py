"""A text file as a data set, and `prepare` for a language model."""

import unicodedata
from collections import Counter
from math import log

import numpy as np
import pytest
import torch

import actstress
from actstress.data import text as text_module
from actstress.data.dataset import Dataset
from actstress.data.fetch import load_dataset
from actstress.data.params import DataParams
from actstress.models.params import ModelParams
from actstress.training.params import TrainParams
from actstress.training.trainer import train_activation

TEXT = "".join(f"Café {number}, s'il vous plaît.\n" for number in range(40)) + "Zéro"


def load_text(tmp_path, content, context=8, keep_test_set=False, **params):
    path = tmp_path / "text.txt"
    path.write_bytes(content)
    return load_dataset(DataParams(file=str(path), **params), context, keep_test_set)


def decode_tokens(tokens, info):
    return "".join(info.alphabet[token] for token in tokens.ravel())


def test_last_tenth_is_test_text_and_labels_are_next_characters(tmp_path):
    load_text(tmp_path, TEXT.encode()).save(tmp_path)
    data = Dataset.load(tmp_path)
    boundary = int(0.9 * len(TEXT))
    assert data.x_train.shape == ((boundary - 1) // 8, 8) == (data.info.train_examples, 8)
    assert decode_tokens(data.x_train, data.info) == TEXT[: data.x_train.size]
    assert decode_tokens(data.y_train, data.info) == TEXT[1 : data.x_train.size + 1]
    assert decode_tokens(data.x_test, data.info) == TEXT[boundary:][: data.x_test.size]
    assert len(TEXT) - boundary - 8 <= data.x_test.size


def test_trivial_baseline_is_loss_of_training_frequencies(tmp_path):
    data = load_text(tmp_path, TEXT.encode())
    counts = Counter(decode_tokens(data.y_train, data.info) + data.info.alphabet)
    losses = [-log(counts[key] / counts.total()) for key in decode_tokens(data.y_test, data.info)]
    assert data.info.unigram_loss == pytest.approx(np.mean(losses), abs=1e-5)


def test_held_out_text_is_end_of_training_text(tmp_path):
    full = load_text(tmp_path, TEXT.encode())
    data = load_text(tmp_path, TEXT.encode(), keep_test_set=True, held_out=True)
    assert (np.concatenate([data.x_train, data.validation.x_test]) == full.x_train).all()
    assert data.validation.info.test_examples == len(full.x_train) // 6
    assert (data.x_test == full.x_test).all()


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        unicodedata.normalize("NFD", TEXT).encode(),
    ],
    ids=["byte order mark", "CRLF", "decomposed accents"],
)
def test_text_as_other_systems_save_it_gives_same_data(content, tmp_path):
    assert load_text(tmp_path, content).info == load_text(tmp_path, TEXT.encode()).info


def test_alphabet_may_exceed_one_byte(tmp_path):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 300))) + "🙂"
    data = load_text(tmp_path, text.encode(), context=2)
    assert text.endswith(decode_tokens(data.y_test, data.info))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT[:169].encode(), "has 169 characters, but model.context=8 needs 170"),
        (b"", "has 0 characters"),
        (b"a" * 500, "every character is 'a'"),
        (TEXT.encode("cp1252"), "byte 3 is not UTF-8"),
        (TEXT[:500].encode("utf-16"), "byte 0 is not UTF-8"),
        ("plain".encode("utf-16-le") * 99, "null bytes"),
        (b"ab" * 1001, "over the limit of 2,000"),
    ],
    ids=["short", "empty", "constant", "Windows-1252", "UTF-16", "UTF-16 unmarked", "large"],
)
def test_invalid_text_error_names_cause(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(text_module, "MAX_TEXT_BYTES", 2000)
    with pytest.raises(actstress.UserError, match=message):
        load_text(tmp_path, content)


def test_shortest_text_has_two_test_windows(tmp_path):
    assert load_text(tmp_path, TEXT[:170].encode()).info.test_examples == 2


def test_text_and_model_kind_mismatch_errors_name_other_setting(tmp_path):
    with pytest.raises(actstress.UserError, match=r"for a text, set model\.kind=gpt"):
        load_text(tmp_path, b"To be, or not\nto be\n", context=None)
    with pytest.raises(actstress.UserError, match=r"needs a UTF-8 text as data\.file"):
        load_dataset(DataParams(), 8)


def test_prepare_encodes_strings_for_language_model(tmp_path):
    data = load_text(tmp_path, TEXT.encode())
    model, params = ModelParams(kind="gpt", context=8), TrainParams(seeds=1, epochs=1)
    train_activation("gelu", model, params, data, tmp_path / "gelu", torch.device("cpu"))
    path = tmp_path / "gelu/seed-0.safetensors"
    tokens = actstress.prepare(path, [unicodedata.normalize("NFD", TEXT[:8]), TEXT[8:16]])
    assert tokens.tolist() == data.x_train[:2].tolist()
    logits = actstress.load_checkpoint(path)(actstress.prepare(path, "Café"))
    assert logits.shape == (1, 4, len(set(TEXT)))
    for examples, message in [
        ("Thé", r"characters \['T', 'h'\], which text\.txt lacks"),
        (TEXT[:9], "context of 8"),
        (["a", "al"], r"length \[1, 2\]"),
        (np.zeros((1, 8)), "pass a string"),
    ]:
        with pytest.raises(actstress.UserError, match=message):
            actstress.prepare(path, examples)
