"""Tests of reading image directories."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from actstress.data import images
from actstress.data.fetch import load_dataset
from actstress.data.params import DataParams
from actstress.support.errors import UserError

RGB_PIXELS = np.linspace(0, 255, 4 * 6 * 3).astype(np.uint8).reshape(4, 6, 3)


def write_images(directory, pixels=RGB_PIXELS, images_per_class=5):
    """Write the classes `cat`, with `pixels`, and `dog`, with `pixels` flipped vertically."""
    for class_name, class_pixels in (("dog", pixels[::-1]), ("cat", pixels)):
        (directory / class_name).mkdir(parents=True)
        for index in range(images_per_class):
            Image.fromarray(class_pixels).save(directory / class_name / f"{index}.PNG")


def load_images(directory):
    return load_dataset(DataParams(file=str(directory)))


def encode_png_chunk(chunk_type, body):
    checksum = zlib.crc32(chunk_type + body)
    return struct.pack(">I", len(body)) + chunk_type + body + struct.pack(">I", checksum)


@pytest.mark.parametrize(
    "pixels", [RGB_PIXELS, RGB_PIXELS[..., 0], RGB_PIXELS[..., 0] * np.uint16(200)]
)
def test_images_keep_pixels_and_get_split(pixels, tmp_path):
    write_images(tmp_path, pixels)
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for name in ("cat/._0.PNG", "cat/Thumbs.db", "README.txt"):
        (tmp_path / name).write_text("not an image")
    data = load_images(tmp_path)
    expected = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    assert (data.info.image, data.info.labels) == (expected.shape, ("cat", "dog"))
    assert (data.y_test.tolist(), data.info.split.seed) == ([0, 1], 0)
    assert (data.x_test[0] == expected.ravel()).all()


def test_images_use_validation_directory_as_test_set(tmp_path):
    write_images(tmp_path / "Train")
    write_images(tmp_path / "val", images_per_class=3)
    info = load_images(tmp_path).info
    assert (info.train_examples, info.test_examples, info.split) == (10, 6, None)


def test_images_are_rotated_composited_and_resized(tmp_path):
    write_images(tmp_path / "train")
    write_images(tmp_path / "test", images_per_class=3)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(RGB_PIXELS)).save(tmp_path / "test/cat/0.PNG", exif=exif)
    Image.new("RGBA", (6, 4)).save(tmp_path / "test/cat/1.PNG")
    Image.new("L", (50, 70), 9).save(tmp_path / "test/cat/2.PNG")
    rotated, transparent, larger = load_images(tmp_path).x_test[:3]
    assert (rotated == RGB_PIXELS.transpose(2, 0, 1).ravel()).all()
    assert (set(transparent), set(larger)) == ({255}, {9})


def test_images_are_downscaled_and_checked_against_memory_limit(tmp_path, monkeypatch):
    write_images(tmp_path, RGB_PIXELS.repeat(64, 0).repeat(64, 1), images_per_class=2)
    assert load_images(tmp_path).info.image == (3, 85, 128)
    monkeypatch.setattr(images, "MAX_INPUT_BYTES", 4 * 3 * 85 * 128 - 1)
    with pytest.raises(UserError, match="use a subset"):
        load_images(tmp_path)


def test_images_errors_name_cause(tmp_path):
    with pytest.raises(UserError, match="no subdirectories"):
        load_images(tmp_path)
    write_images(tmp_path / "train")
    write_images(tmp_path / "test", RGB_PIXELS[:2])
    with pytest.raises(UserError, match="are 6 × 4 but the test images 6 × 2"):
        load_images(tmp_path)
    (tmp_path / "train/bird").mkdir()
    with pytest.raises(UserError, match="bird has no images"):
        load_images(tmp_path)
    (tmp_path / "train/bird/corrupt.jpg").write_text("not an image")
    with pytest.raises(UserError, match=r"corrupt\.jpg cannot be read"):
        load_images(tmp_path)


@pytest.mark.parametrize(
    ("train_name", "test_name"),
    [
        ("training_set", "test_set"),
        ("seg_train", "seg_test"),
        ("train", "eval"),
        ("TrainSet", "dev"),
    ],
)
def test_images_recognize_common_split_names(train_name, test_name, tmp_path, capsys):
    write_images(tmp_path / train_name)
    write_images(tmp_path / test_name, images_per_class=3)
    (tmp_path / "predictions").mkdir()
    info = load_images(tmp_path).info
    assert (info.labels, info.train_examples, info.test_examples) == (("cat", "dog"), 10, 6)
    assert "the directory predictions is not used" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["fit", "check"], "may be a split"),
        (["set/train", "set/test", "samples/x"], "may be a split"),
        (["train", "later"], "later may be the test set"),
        (["train_a", "train_b"], "may be the training set"),
    ],
)
def test_images_reject_ambiguous_split(names, message, tmp_path):
    for name in names:
        write_images(tmp_path / name)
    with pytest.raises(UserError, match=message):
        load_images(tmp_path)


def test_images_reject_unlabeled_split_and_prefer_labeled_test_set(tmp_path):
    write_images(tmp_path / "flat")
    (tmp_path / "flat/cat").rename(tmp_path / "flat/train")
    (tmp_path / "flat/dog").rename(tmp_path / "flat/test")
    with pytest.raises(UserError, match="test, train may be a split"):
        load_images(tmp_path / "flat")
    write_images(tmp_path / "nested/train")
    write_images(tmp_path / "nested/val", images_per_class=3)
    (tmp_path / "flat/test").rename(tmp_path / "nested/test")
    assert load_images(tmp_path / "nested").info.test_examples == 6


def test_images_are_detected_by_content_or_suffix(tmp_path, capsys):
    write_images(tmp_path)
    for name in ("a.jfif", "b", "c.download"):
        Image.fromarray(RGB_PIXELS).save(tmp_path / "cat" / name, "JPEG")
    (tmp_path / "cat/labels.txt").write_text("cat")
    info = load_images(tmp_path).info
    assert info.train_examples + info.test_examples == 13
    assert "skipped 1 files that are not images, such as labels.txt" in capsys.readouterr().out
    (tmp_path / "cat/phone.heic").write_bytes(b"a format that Pillow lacks")
    with pytest.raises(UserError, match=r"phone\.heic cannot be read"):
        load_images(tmp_path)


def test_images_use_median_size(tmp_path):
    write_images(tmp_path, images_per_class=3)
    sizes = [(400, 40), (50, 61), (51, 62), (52, 60), (53, 63), (54, 59)]
    for path, size in zip(sorted(tmp_path.rglob("*.PNG")), sizes, strict=True):
        Image.fromarray(RGB_PIXELS).resize(size).save(path)
    assert load_images(tmp_path).info.image == (3, 60, 52)


def test_images_reject_16_bit_color(tmp_path):
    write_images(tmp_path)
    header = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)  # 1 × 1 pixels, 16-bit RGB
    scanline = struct.pack(">B3H", 0, 9, 99, 999)  # the filter type, then one pixel
    chunks = encode_png_chunk(b"IHDR", header)
    chunks += encode_png_chunk(b"IDAT", zlib.compress(scanline))
    chunks += encode_png_chunk(b"IEND", b"")
    (tmp_path / "cat/deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    with pytest.raises(UserError, match=r"deep\.png has 16 bits .* \.npz"):
        load_images(tmp_path)
    (tmp_path / "cat/deep.png").write_bytes(b"P6 1 1 4095 " + scanline[1:])
    with pytest.raises(UserError, match="has 16 bits"):
        load_images(tmp_path)
