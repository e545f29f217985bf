"""Loading the data set that the params name: a user's file, or a built-in data set."""

__lazy_modules__ = ["actstress.data.cifar", "actstress.data.images", "actstress.data.table"]

from pathlib import Path

from actstress.data.cifar import load_cifar
from actstress.data.dataset import Dataset
from actstress.data.examples import RawExamples, build_dataset, escape_surrogates
from actstress.data.idx import IDX_CHECKSUMS, read_idx_dataset
from actstress.data.images import read_images
from actstress.data.npz import read_npz
from actstress.data.params import NO_FILE, TABLE_SUFFIXES, DataParams
from actstress.data.table import read_table
from actstress.data.text import create_text_dataset, read_text
from actstress.support.errors import UserError

SUPPORTED_FORMATS = "a .npz, a .csv, a directory of images by class or, with model.kind=gpt, a text"


def load_dataset(
    params: DataParams, text_context: int | None = None, keep_test_set: bool = False
) -> Dataset:
    """Load the data set that `params` names.

    Args:
        params: The `data` section of the params.
        text_context: If set, `params.file` is a text, to be split into windows of this length.
        keep_test_set: Passed to `Dataset.split_held_out` if `params.held_out` is set.
    """
    if params.file != NO_FILE:
        dataset = _load_user_file(params, text_context)
    elif text_context:
        raise UserError(f"model.kind gpt needs a UTF-8 text as data.file, which is {NO_FILE}")
    elif params.name in IDX_CHECKSUMS:
        dataset = Dataset.from_arrays(params.name, read_idx_dataset(params.name, params.sources))
    else:
        dataset = load_cifar(params.name, params.sources)
    return dataset.split_held_out(keep_test_set) if params.held_out else dataset


def _load_user_file(params: DataParams, text_context: int | None) -> Dataset:
    path = Path(params.file).expanduser()
    if not path.exists():
        raise UserError(
            f"data.file: there is no file {params.file!r}; expected {SUPPORTED_FORMATS}"
        )
    name = escape_surrogates(path.absolute().name)
    try:
        if text_context:
            return create_text_dataset(name, read_text(path), text_context)
        return build_dataset(name, _read_examples(path, params.label))
    except UserError as error:
        may_be_text = path.suffix.lower() == ".txt" and not text_context
        hint = ". It was read as a table; for a text, set model.kind=gpt" if may_be_text else ""
        raise UserError(f"{path}: {error}{hint}") from None


def _read_examples(path: Path, label: str | None) -> RawExamples:
    """Call the reader for the format of `path`. Only that reader imports pandas or Pillow."""
    if path.is_dir():
        return read_images(path)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, label)
    if path.suffix.lower() in (".npz", ""):
        return read_npz(path)
    raise UserError(f"data.file has the suffix {path.suffix!r}; expected {SUPPORTED_FORMATS}")
