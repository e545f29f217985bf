"""A text file as a data set of character tokens."""

import reprlib
import unicodedata
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np

from actstress.data.dataset import Dataset
from actstress.data.info import TextInfo
from actstress.data.scaling import Array
from actstress.support.errors import UserError

MAX_TEXT_BYTES = 200_000_000
MIN_TEST_WINDOW_COUNT = 2
TEST_DIVISOR = 10  # the last tenth is the test text


def read_text(path: Path) -> str:
    """Read a UTF-8 file, without its byte order mark, and normalize it."""
    if not path.is_file():
        raise UserError("it is not a file; expected a UTF-8 text")
    if (byte_count := path.stat().st_size) > MAX_TEXT_BYTES:
        raise UserError(f"it has {byte_count:,} bytes, over the limit of {MAX_TEXT_BYTES:,}")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"byte {error.start:,} is not UTF-8; save the text as UTF-8") from None
    if "\0" in text:
        raise UserError("it has null bytes, as UTF-16 and binary files do; save the text as UTF-8")
    return _normalize_text(text)


def tokenize_text(text: str) -> tuple[str, Array]:
    """Return the sorted characters of `text`, and the index of each character among them."""
    alphabet = "".join(sorted(set(text)))
    return alphabet, _encode_text(text, alphabet)


def create_text_dataset(name: str, text: str, context: int) -> Dataset:
    """Split `text` into a training text and a test text, each as windows of `context` tokens."""
    min_length = TEST_DIVISOR * (MIN_TEST_WINDOW_COUNT * context + 1)
    if len(text) < min_length:
        raise UserError(
            f"it has {len(text):,} characters, but model.context={context} needs {min_length:,}, "
            f"so that the last tenth holds {MIN_TEST_WINDOW_COUNT} windows; use a longer text or "
            "a shorter context"
        )
    alphabet, tokens = tokenize_text(text)
    if len(alphabet) < 2:
        raise UserError(f"every character is {alphabet!r}; there is nothing to learn")
    train_count = len(tokens) * (TEST_DIVISOR - 1) // TEST_DIVISOR
    x_train, y_train = _split_windows(tokens[:train_count], context)
    x_test, y_test = _split_windows(tokens[train_count:], context)
    fingerprint = sha256(text.encode()).hexdigest()
    info = TextInfo(name=name, alphabet=alphabet, context=context, fingerprint=fingerprint)
    return Dataset(info.describe_split(y_train, y_test), x_train, y_train, x_test, y_test)


def encode_examples(examples: str | Sequence[str], info: TextInfo) -> Array:
    """Convert a string, or a list of equally long ones, to tokens [examples, length]."""
    texts = [examples] if isinstance(examples, str) else examples
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise UserError(
            f"`examples` is {reprlib.repr(examples)}, but the network was trained on a text; pass "
            "a string or a list of strings"
        )
    texts = [_normalize_text(text) for text in texts]
    lengths = sorted(set(map(len, texts)))
    if len(lengths) != 1 or not 1 <= lengths[0] <= info.context:
        raise UserError(
            f"`examples` has strings of length {reprlib.repr(lengths)}; expected one length, from "
            f"1 to the network's context of {info.context}"
        )
    if unknown_characters := sorted(set().union(*texts) - set(info.alphabet)):
        raise UserError(
            f"`examples` has the characters {reprlib.repr(unknown_characters)}, which {info.name} "
            "lacks; remove or replace them"
        )
    return _encode_text("".join(texts), info.alphabet).reshape(len(texts), -1)


def _normalize_text(text: str) -> str:
    """Unify the line endings and the Unicode form, which depend on the system that saved `text`."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n"))


def _encode_text(text: str, alphabet: str) -> Array:
    """Return each character's index in `alphabet`, as uint8 if that suffices."""
    dtype = np.uint8 if len(alphabet) <= 256 else np.int32
    token_by_code_point = np.zeros(ord(max(alphabet)) + 1, dtype)
    token_by_code_point[list(map(ord, alphabet))] = np.arange(len(alphabet))
    return token_by_code_point[np.frombuffer(text.encode("utf-32-le"), np.uint32)]


def _split_windows(tokens: Array, context: int) -> tuple[Array, Array]:
    """Return the inputs and their next tokens, each [windows, context], dropping any remainder."""
    token_count = (len(tokens) - 1) // context * context
    inputs, labels = tokens[:token_count], tokens[1 : token_count + 1]
    return inputs.reshape(-1, context), labels.reshape(-1, context)
