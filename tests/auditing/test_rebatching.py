"""Tests that rebatched examples keep their outputs, or that `audit` raises and writes nothing."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import actstress
from actstress.support.errors import UserError
from tests.synthetic import capture_figures

NUMPY_RNG = np.random.default_rng(0)  # the audit's `seed` does not reset it
AXIS_SIZE = 8  # batch size, sequence length and feature count, so that every axis is ambiguous
CAUSAL_MASK = torch.ones(AXIS_SIZE, AXIS_SIZE).triu(1).bool()


class Network(nn.Module):
    """Applies `encode(network, *inputs)`, and then an MLP."""

    def __init__(self, encode):
        super().__init__()
        self.encode = encode
        self.rnn = nn.GRU(AXIS_SIZE, AXIS_SIZE, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(AXIS_SIZE, 2, 16, batch_first=True)
        self.head = nn.Sequential(nn.Linear(AXIS_SIZE, 32), nn.ReLU(), nn.Linear(32, 9, bias=False))

    def forward(self, *inputs):
        return self.head(self.encode(self, *inputs))


def encode_packed(network, sequences, lengths, enforce_sorted=True):
    """Return the RNN's final hidden state."""
    _, hidden_states = network.rnn(pack_padded_sequence(sequences, lengths, True, enforce_sorted))
    return hidden_states[-1]


def encode_steps(network, sequences, lengths):
    """Return the RNN's outputs, padded to the batch's longest sequence."""
    packed = pack_padded_sequence(sequences, lengths, True, enforce_sorted=False)
    return pad_packed_sequence(network.rnn(packed)[0], True)[0]


def encode_masked(network, sequences, attention_mask, padding_mask=None):
    return network.attention(sequences, attention_mask, padding_mask)[:, 2]


def encode_stateful(network, x):
    """Add the sum of the means of all earlier batches."""
    network.mean_sum = x.mean() + getattr(network, "mean_sum", 0)
    return x + network.mean_sum - x.mean()


def encode_graph(_, nodes, edges):
    return nodes.index_add(0, edges[1], nodes[edges[0]])


def draw_sequences(batch_size=AXIS_SIZE):
    return torch.randn(batch_size, AXIS_SIZE, AXIS_SIZE)


def draw_lengths(batch_size=AXIS_SIZE):
    return torch.randint(1, AXIS_SIZE + 1, (batch_size,))


def draw_sorted_lengths(batch_size=AXIS_SIZE):
    return draw_lengths(batch_size).sort(descending=True).values


@torch.no_grad()
def label_batches(model, batch_inputs):
    """Label each batch with the model's predictions, so that the clean accuracy is 100%."""
    return [(inputs, model.eval()(*inputs).argmax(-1)) for inputs in batch_inputs]


def assert_clean_scores_match_stress(model, batches, report):
    expected = actstress.stress(model, batches, "head.1", {"jitter": [0]}).iloc[0]
    assert expected["accuracy"] == 100
    assert f"clean accuracy is 100.0%, and the clean loss is {expected['loss']:.3f}" in report.html
    assert (report.scores["accuracy"] + report.scores["fall_in_accuracy"]).min() > 99.99


# Each case is (encode, draw_inputs).
SUPPORTED_CASES = {
    "sorted lengths": (encode_packed, lambda: (draw_sequences(), draw_sorted_lengths())),
    "sorted list": (encode_packed, lambda: (draw_sequences(), draw_sorted_lengths().tolist())),
    "sorted, large batch": (encode_packed, lambda: (draw_sequences(130), draw_sorted_lengths(130))),
    "bucketed lengths": (
        encode_packed,
        lambda: (draw_sequences(), draw_lengths(1).repeat(AXIS_SIZE)),
    ),
    "unsorted list": (
        partial(encode_packed, enforce_sorted=False),
        lambda: (draw_sequences(), draw_lengths().tolist()),
    ),
    "unsorted array": (
        partial(encode_packed, enforce_sorted=False),
        lambda: (draw_sequences(), np.array(draw_lengths().tolist())),
    ),
    "shared mask": (encode_masked, lambda: (draw_sequences(), CAUSAL_MASK)),
    "shared and padding masks": (
        encode_masked,
        lambda: (draw_sequences(), CAUSAL_MASK, torch.arange(AXIS_SIZE) >= draw_lengths()[:, None]),
    ),
    "shared matrix as first input": (
        lambda _, matrix, nodes: (matrix @ nodes).mean(1),
        lambda: (torch.randn(AXIS_SIZE, AXIS_SIZE), draw_sequences()),
    ),
    "shared vector": (lambda _, x, scale: x * scale, lambda: (draw_sequences()[0], draw_lengths())),
}

# Each case is (encode, draw_inputs, the pattern of the error message).
REJECTED_CASES = {
    "sequence first": (
        lambda network, x: network.rnn(x.transpose(0, 1))[0].transpose(0, 1),
        lambda: (draw_sequences(5),),
        "changed the logits by",
    ),
    "graph": (
        encode_graph,
        lambda: (torch.randn(20, AXIS_SIZE), torch.randint(20, (2, 60))),
        "pass failed .IndexError",
    ),
    "large graph": (
        encode_graph,
        lambda: (torch.randn(300, AXIS_SIZE), torch.randint(300, (2, 900))),
        "pass failed .IndexError",
    ),
    "batch statistics": (
        lambda _, x: x - x.mean(0),
        lambda: (torch.rand(4, AXIS_SIZE),),
        "changed the logits by",
    ),
    "batch statistics and dropout": (
        lambda _, x: nn.functional.dropout(x - x.mean(0), 0.02),
        lambda: (torch.randn(4, AXIS_SIZE),),
        "changed the logits by",
    ),
    "state": (encode_stateful, lambda: (torch.rand(4, AXIS_SIZE),), "changed the logits by"),
}


@pytest.fixture
def run_audit(tmp_path, monkeypatch):
    """A fast `actstress.audit` of site `head.1`, writing to `tmp_path` without figures."""
    capture_figures(monkeypatch)
    torch.manual_seed(0)
    return partial(actstress.audit, out=tmp_path, sites="head.1", distortions={"jitter": [0.25]})


@pytest.mark.parametrize("case_name", SUPPORTED_CASES)
def test_audit_with_lengths_or_shared_tensors_matches_stress(run_audit, case_name):
    encode, draw_inputs = SUPPORTED_CASES[case_name]
    model = Network(encode)
    batches = label_batches(model, [draw_inputs() for _ in range(4)])
    assert_clean_scores_match_stress(model, batches, run_audit(model, batches))


def test_audit_with_mask_ambiguous_in_later_batch_matches_stress(run_audit):
    batch_inputs = [(draw_sequences(batch_size), CAUSAL_MASK) for batch_size in (5, AXIS_SIZE, 1)]
    model = Network(encode_masked)
    batches = label_batches(model, batch_inputs)
    assert_clean_scores_match_stress(model, batches, run_audit(model, batches))


def test_audit_with_output_cropped_to_longest_sequence_matches_stress(run_audit):
    batch_inputs = [(draw_sequences(), torch.randperm(AXIS_SIZE) + 1) for _ in range(2)]
    model = Network(encode_steps)
    batches = label_batches(model, batch_inputs)
    for (_, lengths), labels in batches:
        labels[torch.arange(AXIS_SIZE) >= lengths[:, None]] = -100
    assert_clean_scores_match_stress(model, batches, run_audit(model, batches, examples=2))


@pytest.mark.parametrize("case_name", REJECTED_CASES)
def test_audit_with_dependent_rows_raises_and_writes_nothing(run_audit, case_name, tmp_path):
    encode, draw_inputs, message = REJECTED_CASES[case_name]
    batches = label_batches(Network(encode), [draw_inputs() for _ in range(3)])
    model = Network(encode)
    with pytest.raises(UserError, match=f"{message}.* use `stress`"):
        run_audit(model, batches)
    assert [path.name for path in tmp_path.iterdir() if path.name != ".actstress"] == []
    assert not hasattr(model, "mean_sum")


def test_audit_with_targets_that_change_on_rebatching_raises(run_audit):
    """The targets are already shifted, but row 0 equals its inputs, so alone it looks unshifted."""
    tokens = torch.tensor([[1, 1, 1, 1], [0, 1, 2, 0]])
    targets = torch.tensor([[1, 1, 1, 1], [1, 2, 0, 1]])
    model = nn.Sequential()
    model.head = nn.Sequential(nn.Embedding(3, AXIS_SIZE), nn.ReLU(), nn.Linear(AXIS_SIZE, 3))
    with pytest.raises(UserError, match="changed an example's number of predictions"):
        run_audit(model, [(tokens, targets)])


@pytest.mark.parametrize(
    "add_noise",
    [nn.functional.dropout, lambda x: x + torch.randn(AXIS_SIZE), lambda x: x + NUMPY_RNG.normal()],
)
def test_audit_accepts_model_that_is_stochastic_in_eval_mode(run_audit, add_noise):
    report = run_audit(Network(lambda _, x: add_noise(x)), torch.randn(48, AXIS_SIZE).split(16))
    assert report.scores["example"].nunique() == 24


@pytest.mark.parametrize(("dtype", "is_accepted"), [(torch.bfloat16, True), (torch.float32, False)])
def test_audit_tolerance_follows_least_precise_operation(run_audit, dtype, is_accepted):
    """A batch of size 1 differs by two bfloat16 epsilons, as it could with another kernel."""

    def encode_by_batch_size(_, x):
        scale = 1 + 1 / 64 if len(x) == 1 else 1
        return (x.to(dtype) * scale).float()

    model = Network(encode_by_batch_size)
    batches = torch.randn(16, AXIS_SIZE).split(8)
    if is_accepted:
        assert run_audit(model, batches).scores["example"].nunique() == 8
    else:
        with pytest.raises(UserError, match="changed the logits by"):
            run_audit(model, batches)


@pytest.mark.parametrize("batch_size", [50, 20_000])
def test_audit_runs_bounded_number_of_examples(run_audit, batch_size):
    forward_batch_sizes = []
    model = Network(lambda _, x: x)
    model.register_forward_pre_hook(lambda _, inputs: forward_batch_sizes.append(len(inputs[0])))
    batches = iter(torch.randn(20_000, AXIS_SIZE).split(batch_size))
    run_audit(model, batches, examples=2, clean_examples=2)
    assert sum(forward_batch_sizes) < 300


def test_audit_rejects_sequence_first_model_despite_large_logit_offset(tmp_path):
    class OffsetTagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))

        def forward(self, inputs):  # [steps, examples, features]
            return (10 * self.head(inputs.cumsum(0)) - 100).bfloat16()

    torch.manual_seed(0)
    batches = [(torch.randn(12, 16, 4), torch.randint(3, (12, 16))) for _ in range(4)]
    with pytest.raises(UserError, match="rebatching changed the logits"):
        actstress.audit(OffsetTagger(), batches, tmp_path)
