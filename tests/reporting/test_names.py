"""Tests of activation labels."""

from actstress.reporting.names import get_activation_labels


def test_activation_labels_use_conventional_spelling():
    keys = ["gelu", "leaky_relu", "gelu_capped", "silu-tanh", "mine.Snake"]
    expected = ["GELU", "Leaky ReLU", "GELU capped", "SiLU then Tanh", "Snake"]
    assert list(get_activation_labels(keys).values()) == expected


def test_activation_labels_fall_back_to_keys_on_collision():
    actual = get_activation_labels(["gelu", "torch.nn.GELU"])
    assert list(actual.values()) == ["gelu", "torch.nn.GELU"]
