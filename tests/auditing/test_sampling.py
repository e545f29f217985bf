"""Sampling an audit's examples from the user's data."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from actstress.auditing import sampling
from actstress.injection.model import wrap_model
from actstress.injection.scoring import Scorer
from tests.auditing.bottleneck import (
    CLASS_COUNT,
)


def sample_examples(data, max_examples, seed=0, feature_count=CLASS_COUNT):
    with wrap_model(nn.Linear(feature_count, CLASS_COUNT)) as model:
        return sampling.sample_examples(Scorer(model, "auto", None), data, max_examples, seed)


def test_sample_halves_are_disjoint_span_data_and_have_full_batches():
    sample = sample_examples(torch.arange(5000.0)[:, None].split(50), 128, feature_count=1)
    selection_inputs = [batch.inputs for batch in sample.selection.iter_batches()]
    held_out_inputs = [batch.inputs for batch in sample.held_out.iter_batches()]
    halves = [torch.cat(selection_inputs), torch.cat(held_out_inputs)]
    assert list(map(len, selection_inputs + held_out_inputs)) == [16] * 8
    assert len(torch.cat(halves).unique()) == 128
    assert all(half[:16].min() < 1500 and half[:16].max() > 3500 for half in halves)


def test_sample_examples_loads_only_selected_indices_of_loader_sampler():
    loaded_indices = []

    class IndexDataset(Dataset):
        def __getitem__(self, index):
            loaded_indices.append(index)
            return torch.tensor([float(index)])

    loader = DataLoader(IndexDataset(), 8, sampler=[*range(1, 60, 2)] * 9)
    sample_examples(loader, 20, feature_count=1)
    assert len(loaded_indices) == len(set(loaded_indices)) == 20
    assert all(index % 2 for index in loaded_indices)


def test_sample_examples_reads_whole_list_beyond_stream_limit(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_STREAM_EXAMPLES", 100)
    sample = sample_examples(torch.arange(1000.0)[:, None].split(50), 64, feature_count=1)
    assert sample.is_complete
    assert max(batch.inputs.max() for batch in sample.selection.iter_batches()) > 800
