"""`evaluate.examples`: the subset of the test set."""

import numpy as np
import pytest

from actstress.evaluation.subset import load_subset_info, select_test_examples


def test_subset_keeps_labels_with_inputs_and_is_nested(data):
    labels_by_image = dict(zip(map(bytes, data.x_test), data.y_test, strict=True))
    small, large = select_test_examples(data, 20), select_test_examples(data, 50)
    assert [labels_by_image[bytes(image)] for image in large.x_test] == large.y_test.tolist()
    assert set(map(bytes, small.x_test)) < set(map(bytes, large.x_test))
    assert not np.array_equal(small.x_test, data.x_test[:20])  # a test set may be sorted by class


def test_subset_info_has_its_size_and_majority_accuracy(data, tmp_path):
    subset = select_test_examples(data, 50)
    expected_majority = 100 * np.mean(subset.y_test == np.bincount(data.y_train).argmax())
    assert subset.info.test_examples == 50
    assert subset.info.majority == pytest.approx(expected_majority)
    data.save(tmp_path)
    assert load_subset_info(tmp_path, 50) == subset.info


def test_subset_keeps_validation_set_that_checkpoints_record(data):
    split = data.split_held_out(keep_test_set=True)
    assert select_test_examples(split, 50).validation is split.validation


def test_count_above_test_set_size_selects_all(data):
    assert select_test_examples(data, 10**6) is data
