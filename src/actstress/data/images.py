"""Reading a user's image directory, which has a subdirectory for each class."""

import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from math import prod
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from actstress.data.examples import MAX_INPUT_BYTES, RawExamples
from actstress.data.scaling import Array
from actstress.support.errors import UserError

MAX_SIDE_PIXELS = 128
# Words in a directory's name that identify its split, in order of precedence.
TRAIN_KEYWORDS = ("train", "training")
TEST_KEYWORDS = ("test", "testing", "val", "valid", "validation", "eval", "evaluation", "dev")
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
RAW_MODE_16_BIT_PATTERN = re.compile(r";16[BLN]")  # in the arguments of Pillow's decoder

Size = tuple[int, int]  # width and height


def read_images(directory: Path) -> RawExamples:
    """Read `directory`, laid out as CLASS/ or as train/CLASS/ and test/CLASS/.

    All images are converted to one size and mode, and stacked as [images, channels, height, width].
    """
    labels_by_split = {
        split: _find_labeled_images(split_directory)
        for split, split_directory in _find_split_directories(directory).items()
    }
    sizes_by_split: dict[str, list[Size]] = {split: [] for split in labels_by_split}
    path_by_mode: dict[str, Path] = {}
    for split, label_by_path in labels_by_split.items():
        for path in label_by_path:
            with _open_image(path) as image:  # only the header is read
                sizes_by_split[split].append(_get_oriented_size(image))
                path_by_mode[_detect_mode(image, path)] = path
    width, height = _select_common_size(sizes_by_split)
    mode = _select_common_mode(path_by_mode)

    shape = (3 if mode == "RGB" else 1, height, width)
    dtype = np.dtype(np.float32 if mode == "F" else np.uint8)
    image_count = sum(map(len, labels_by_split.values()))
    byte_count = image_count * prod(shape) * dtype.itemsize
    if byte_count > MAX_INPUT_BYTES:
        raise UserError(
            f"the images decode to {byte_count:,} bytes, over the limit of "
            f"{MAX_INPUT_BYTES >> 30} GiB; use a subset"
        )
    arrays: dict[str, Array] = {}
    for split, label_by_path in labels_by_split.items():
        inputs = np.empty((len(label_by_path), *shape), dtype)
        for index, path in enumerate(label_by_path):
            inputs[index] = _read_pixels(path, (width, height), mode)
        arrays[f"x_{split}"] = inputs
        arrays[f"y_{split}"] = np.array(list(label_by_path.values()))
    return RawExamples(arrays)


def read_images_with_shape(
    paths: Sequence[Path], shape: tuple[int, int, int], is_high_bit_depth: bool
) -> Array:
    """Read images in the format of an existing training set, as [images, *shape].

    Args:
        paths: The image files.
        shape: The training images' (channels, height, width).
        is_high_bit_depth: Whether the training images had over 8 bits per channel.
    """
    channel_count, height, width = shape
    if is_high_bit_depth:
        mode = "F"
    elif channel_count == 3:
        mode = "RGB"
    else:
        mode = "L"
    images = []
    for path in paths:
        with _open_image(path) as image:
            if (_detect_mode(image, path) == "F") != is_high_bit_depth:
                expected_depth = "over 8" if is_high_bit_depth else "8"
                raise UserError(
                    f"`examples`: {path} has image mode {image.mode!r}; "
                    f"expected {expected_depth} bits per channel, as in training"
                )
        images.append(_read_pixels(path, (width, height), mode))
    return np.stack(images)


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if path.is_dir() and _is_visible(path.name))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _find_split_directories(directory: Path) -> dict[str, Path]:
    """Return the directory of the "train" split, and that of the "test" split if there is one."""
    child_names = {
        path: {child.name for child in _list_subdirectories(path)}
        for path in _list_subdirectories(directory)
    }
    # A directory named "train" with no subdirectories is a class.
    train_candidates = [
        path for path in _filter_by_keywords(list(child_names), TRAIN_KEYWORDS) if child_names[path]
    ]
    if not train_candidates:
        _check_class_directories(child_names)
        return {"train": directory}
    if len(train_candidates) > 1:
        raise UserError(
            f"both directories {train_candidates[0].name} and {train_candidates[1].name} may be "
            "the training set; keep one"
        )
    train_directory = train_candidates[0]
    siblings = [path for path in child_names if path != train_directory]
    test_candidates = _filter_by_keywords(siblings, TEST_KEYWORDS)
    test_candidates.sort(key=lambda path: not child_names[path])  # those with classes first
    train_classes = child_names[train_directory]
    if not test_candidates and any(child_names[path] & train_classes for path in siblings):
        raise UserError(
            f"the directory {siblings[0].name} may be the test set; name it test, or move it"
        )
    split_directories = {"train": train_directory}
    if test_candidates:
        split_directories["test"] = test_candidates[0]
    for path in siblings:
        if path not in split_directories.values():
            print(f"note: the directory {path.name} is not used")
    return split_directories


def _check_class_directories(child_names: dict[Path, set[str]]) -> None:
    """Raise `UserError` if directories that would be read as classes seem to be splits.

    Args:
        child_names: For each directory, the names of its subdirectories.
    """
    sibling_groups = [list(child_names)]
    sibling_groups += [[Path(name) for name in names] for names in child_names.values()]
    has_split_names = any(
        _filter_by_keywords(paths, TRAIN_KEYWORDS) and _filter_by_keywords(paths, TEST_KEYWORDS)
        for paths in sibling_groups
    )
    name_sets = [names for names in child_names.values() if names]
    has_shared_children = any(len(left & right) > 1 for left, right in combinations(name_sets, 2))
    if has_split_names or has_shared_children:
        directory_names = ", ".join(path.name for path in child_names)
        raise UserError(
            f"the directories {directory_names[:80]} may be a split and not the classes; "
            "arrange the images as CLASS/, or as train/CLASS/ and test/CLASS/"
        )


def _filter_by_keywords(directories: list[Path], keywords: Sequence[str]) -> list[Path]:
    """Return the directories whose names have a keyword, in the order of `keywords`.

    For example, `seg_train` and `TrainSet` both have the keyword "train".
    """
    return [
        path
        for keyword in keywords
        for path in directories
        if re.search(rf"(?<![a-z]){keyword}(set|data|images)?(?![a-z])", path.name.lower())
    ]


def _find_labeled_images(split_directory: Path) -> dict[Path, str]:
    """Map each image under `split_directory` to the name of its class directory."""
    class_directories = _list_subdirectories(split_directory)
    if not class_directories:
        raise UserError(
            f"{split_directory.name} has no subdirectories; put each class's images in one"
        )
    label_by_path: dict[Path, str] = {}
    skipped_paths = []
    for directory in class_directories:
        is_image = {path: _is_image(path) for path in _iter_visible_files(directory)}
        if not any(is_image.values()):
            raise UserError(f"{directory} has no images; add some, or remove the directory")
        label_by_path |= {path: directory.name for path in is_image if is_image[path]}
        skipped_paths += [path for path in is_image if not is_image[path]]
    if skipped_paths:
        print(
            f"note: skipped {len(skipped_paths):,} files that are not images, "
            f"such as {skipped_paths[0].name}"
        )
    return label_by_path


def _iter_visible_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory` recursively, in sorted order, except hidden ones."""
    for parent, _, file_names in sorted(os.walk(directory, followlinks=True)):
        for file_name in sorted(file_names):
            path = Path(parent, file_name)
            if all(map(_is_visible, path.relative_to(directory).parts)):
                yield path


def _is_image(path: Path) -> bool:
    """Return whether the suffix or the content of `path` is an image's.

    The suffix is enough, so that an unreadable image is later reported and not skipped.
    """
    mime_type = mimetypes.guess_type(path.name)[0] or ""
    if mime_type.startswith("image/"):
        return True
    try:
        Image.open(path).close()
    except UnidentifiedImageError:
        return False
    return True


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    """Open `path`, and convert errors from opening or decoding it to `UserError`."""
    try:
        with Image.open(path) as image:
            yield image
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read ({error}); replace or remove it") from None


def _get_oriented_size(image: Image.Image) -> Size:
    """Return the size that `image` has once its EXIF orientation is applied."""
    orientation = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation)
    return (image.height, image.width) if orientation in TRANSPOSED_ORIENTATIONS else image.size


def _detect_mode(image: Image.Image, path: Path) -> str:
    """Return the Pillow mode in which to read `image`, which must not be decoded yet.

    It is "L" for 8-bit grayscale, "F" for grayscale with over 8 bits, and "RGB" for color.
    """
    if image.mode.startswith(("I", "F")):
        return "F"
    if _has_high_bit_depth(image):  # Pillow would reduce each channel to 8 bits
        raise UserError(
            f"{path} has 16 bits in each of several channels, expected 8; "
            "save such images as a .npz"
        )
    return "L" if image.mode in ("1", "L", "LA") else "RGB"


def _has_high_bit_depth(image: Any) -> bool:
    """Return whether the file of `image` stores over 8 bits per channel."""
    if image.format == "TIFF":
        return bool(np.max(image.tag_v2.get(ExifTags.Base.BitsPerSample, 1)) > 8)
    if not image.tile:
        return False
    decoder_name, *_, decoder_arguments = image.tile[0]
    if decoder_name.startswith("ppm") and not isinstance(decoder_arguments, str):
        return decoder_arguments[-1] > 255  # the maximum value in the PPM header
    return bool(RAW_MODE_16_BIT_PATTERN.search(str(decoder_arguments)))


def _select_common_mode(path_by_mode: dict[str, Path]) -> str:
    """Return the mode that can represent all images. `path_by_mode` has one file for each mode."""
    if "F" in path_by_mode and len(path_by_mode) > 1:
        eight_bit_path = path_by_mode.get("L") or path_by_mode["RGB"]
        raise UserError(
            f"{path_by_mode['F']} has over 8 bits per channel but {eight_bit_path} has 8; "
            "use one bit depth"
        )
    return "RGB" if "RGB" in path_by_mode else next(iter(path_by_mode))


def _select_common_size(sizes_by_split: dict[str, list[Size]]) -> Size:
    """Return the training images' median width and height, scaled down to `MAX_SIDE_PIXELS`."""
    median_width = median_low(width for width, _ in sizes_by_split["train"])
    median_height = median_low(height for _, height in sizes_by_split["train"])
    train_sizes = set(sizes_by_split["train"])
    test_sizes = set(sizes_by_split.get("test", train_sizes))
    if len(train_sizes) == len(test_sizes) == 1 and train_sizes != test_sizes:
        [(test_width, test_height)] = test_sizes
        raise UserError(
            f"the training images are {median_width} × {median_height} but the test images "
            f"{test_width} × {test_height}; use the same size for both"
        )
    scale = min(1, MAX_SIDE_PIXELS / max(median_width, median_height))
    width = max(1, round(median_width * scale))
    height = max(1, round(median_height * scale))
    if other_sizes := (train_sizes | test_sizes) - {(width, height)}:
        print(f"note: images of {len(other_sizes)} other sizes are fitted to {width} × {height}")
    return width, height


def _read_pixels(path: Path, size: Size, mode: str) -> Array:
    """Read an image as [channels, height, width] in `mode`, resized and cropped to `size`."""
    with _open_image(path) as image:
        image.draft(None, (2 * max(size), 2 * max(size)))  # decodes a large JPEG at a reduced size
        image = ImageOps.exif_transpose(image)
        if image.has_transparency_data and mode != "F":
            background = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(background, image.convert("RGBA"))
        pixels = np.asarray(ImageOps.fit(image.convert(mode), size))
    if not np.isfinite(pixels).all():
        raise UserError(f"{path} contains NaN or infinity; replace or remove it")
    return np.moveaxis(np.atleast_3d(pixels), -1, 0)
