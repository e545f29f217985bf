"""Sampling examples uniformly from a user's data, into a selection half and a held-out half."""

import heapq
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from actstress.auditing.batch_layout import (
    BatchSplitter,
    Example,
    ExampleSet,
    FlatBatch,
    Layout,
    flatten_batch,
    list_layouts,
    list_slicings,
)
from actstress.auditing.rebatching import select_layout
from actstress.injection.batches import read_batches
from actstress.injection.scoring import Scorer
from actstress.support.errors import UserError
from actstress.support.seeding import create_rng

MIN_EXAMPLE_COUNT = 2  # one for each half
MAX_BATCH_SIZE = 16
MAX_STREAM_EXAMPLES = 100_000  # an iterable may be infinite
MAX_SAMPLER_INDICES = 10**7  # read from a `DataLoader`'s sampler
REFERENCE_BATCH_COUNT = 3  # per batch structure; rebatching is checked against these


class Sample(NamedTuple):
    """Two disjoint, equally large sets of examples.

    Attributes:
        selection: The examples that rank the layers and calibrate the clamp.
        held_out: The examples that evaluate mixed precision, bit flips and the clamp.
        is_labelled: Whether the examples have targets.
        is_complete: False if reading stopped at `MAX_STREAM_EXAMPLES`.
    """

    selection: ExampleSet
    held_out: ExampleSet
    is_labelled: bool
    is_complete: bool


def sample_examples(scorer: Scorer, data: Iterable[Any], max_examples: int, seed: int) -> Sample:
    """Draw up to `max_examples` from `data` by reservoir sampling, and check their rebatching.

    The model of `scorer` runs on only a few batches of each structure, however long `data` is.

    Raises:
        UserError: If `data` has too few examples, or rebatching changes the model's outputs.
    """
    rng = create_rng(seed, "audit")
    reference_rng = create_rng(seed, "audit references")
    reservoir: list[_ReservoirEntry] = []  # a min-heap of the highest priorities so far
    groups: dict[Hashable, _BatchGroup] = {}
    read_count = 0
    batch_size = 0
    is_complete = True
    batches = read_batches(scorer.model.module, _subsample_loader(data, max_examples, rng))
    for batch in map(flatten_batch, batches):
        batch_size = max(batch_size, min(batch.size, MAX_BATCH_SIZE))
        group_key = (str(batch.structure), batch.sliceable_indices, batch.size == 1)
        if group_key not in groups:
            groups[group_key] = _BatchGroup(_create_splitter(scorer, batch, batch_size))
        group = groups[group_key]
        group.add_batch(batch, reference_rng)

        priorities = rng.random(batch.size)
        min_priority = reservoir[0].priority if len(reservoir) == max_examples else -1
        top_indices = priorities.argsort()[-max_examples:]
        row_indices = [index for index in top_indices if priorities[index] > min_priority]
        examples = group.splitter.split_batch(batch, row_indices) if row_indices else []
        for row_index, example in zip(row_indices, examples, strict=True):
            entry = _ReservoirEntry(priorities[row_index], read_count + row_index, example)
            if len(reservoir) < max_examples:
                heapq.heappush(reservoir, entry)
            else:
                heapq.heappushpop(reservoir, entry)
        read_count += batch.size
        if read_count >= MAX_STREAM_EXAMPLES and not isinstance(data, Sequence):
            is_complete = False
            break
    if len(reservoir) < MIN_EXAMPLE_COUNT:
        raise UserError(
            f"`data`: an audit needs at least {MIN_EXAMPLE_COUNT} examples, and about 1,000 to "
            f"evaluate a clamp; got {read_count}"
        )

    for group in groups.values():
        references = group.reference_batches
        layouts = list_layouts(references, group.splitter.layout.sliced_indices)
        group.splitter.layout = select_layout(scorer, references, layouts, batch_size)

    # Adjacent examples go to different halves, so that both halves span sorted data.
    reservoir.sort(key=lambda entry: entry.example_index)
    index_pairs = np.arange(len(reservoir) // 2 * 2).reshape(-1, 2)
    selection_indices, held_out_indices = rng.permutation(rng.permuted(index_pairs, axis=1)).T
    selection = ExampleSet([reservoir[index].example for index in selection_indices], batch_size)
    held_out = ExampleSet([reservoir[index].example for index in held_out_indices], batch_size)
    is_labelled = selection.examples[0].leaves[-1] is not None
    return Sample(selection, held_out, is_labelled, is_complete)


class _ReservoirEntry(NamedTuple):
    priority: float  # uniformly random
    example_index: int  # in reading order
    example: Example


@dataclass
class _BatchGroup:
    """The user's batches that have one structure and the same sliceable leaves."""

    splitter: BatchSplitter
    reference_batches: list[FlatBatch] = field(default_factory=list)  # a uniform sample
    batch_count: int = 0

    def add_batch(self, batch: FlatBatch, rng: np.random.Generator) -> None:
        """Count `batch`, and update `reference_batches` by reservoir sampling."""
        self.batch_count += 1
        if len(self.reference_batches) < REFERENCE_BATCH_COUNT:
            self.reference_batches.append(batch)
        elif (index := rng.integers(self.batch_count)) < REFERENCE_BATCH_COUNT:
            self.reference_batches[index] = batch


def _create_splitter(scorer: Scorer, batch: FlatBatch, max_batch_size: int) -> BatchSplitter:
    """Determine the per-example leaves from the first `batch` of a group.

    This cannot be deferred, because only the sampled rows of each batch are stored.
    """
    slicings = list_slicings(batch)
    if len(slicings) == 1:
        return BatchSplitter(batch.structure, Layout(slicings[0]))
    layouts = [layout for slicing in slicings for layout in list_layouts([batch], slicing)]
    return BatchSplitter(batch.structure, select_layout(scorer, [batch], layouts, max_batch_size))


def _subsample_loader(
    data: Iterable[Any], max_examples: int, rng: np.random.Generator
) -> Iterable[Any]:
    """Restrict a plain `DataLoader` to `max_examples` random indices. Return other `data` as is."""
    is_map_style = type(data) is DataLoader and not isinstance(data.dataset, IterableDataset)
    if not (isinstance(data, DataLoader) and is_map_style and data.batch_size):
        return data
    # Duplicates are removed, or one example could be in both halves.
    dataset_indices = sorted(set(islice(data.sampler, MAX_SAMPLER_INDICES)))
    selected_positions = sorted(rng.permutation(len(dataset_indices))[:max_examples])
    return DataLoader(
        data.dataset,
        data.batch_size,
        sampler=[dataset_indices[position] for position in selected_positions],
        num_workers=data.num_workers,
        collate_fn=data.collate_fn,
        worker_init_fn=data.worker_init_fn,
    )
