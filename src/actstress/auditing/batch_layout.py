"""Splitting a user's batches into examples, and joining examples into new batches.

A batch is flattened to pytree leaves. A leaf is either per-example, and sliced along dim 0, or
shared by the whole batch.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from actstress.injection.batches import Batch
from actstress.support.errors import UserError
from actstress.support.tensors import clone_tensors, find_tensors
from actstress.support.torch_internals import TreeSpec, tree_flatten, tree_unflatten

MAX_SLICING_COUNT = 32  # covers any two shared leaves among seven


class FlatBatch(NamedTuple):
    """One of the user's batches, flattened. A list or tuple that holds no tensor is one leaf."""

    leaves: list[Any]  # the inputs, then the targets or None
    structure: TreeSpec
    size: int
    sliceable_indices: tuple[int, ...]  # the leaves whose length is `size`

    @property
    def is_labelled(self) -> bool:
        return self.leaves[-1] is not None

    def to_batch(self) -> Batch:
        return tree_unflatten(self.leaves, self.structure)


class Layout(NamedTuple):
    """How to rebatch the leaves of a `FlatBatch`.

    Attributes:
        sliced_indices: The per-example leaves. All other leaves are shared.
        lengths_index: The leaf of sequence lengths by which a batch is sorted, longest first.
        crops_padding: Whether dim 1 is cropped to the batch's longest sequence.
    """

    sliced_indices: tuple[int, ...]
    lengths_index: int | None = None
    crops_padding: bool = False


@dataclass(eq=False)
class Example:
    """One row of a user's batch, with the splitter that can join it to other rows."""

    leaves: list[Any]  # per-example leaves keep a dim 0 of size 1
    join_key: Hashable  # examples with equal keys can share a batch
    splitter: "BatchSplitter"


@dataclass(eq=False)
class BatchSplitter:
    """Splits and joins the batches of one structure and layout."""

    structure: TreeSpec
    layout: Layout
    _shared_leaves: dict[int, Any] = field(default_factory=dict)  # the latest value, by leaf index

    def split_batch(self, batch: FlatBatch, row_indices: Iterable[int]) -> list[Example]:
        """Copy the examples at `row_indices`. Consecutive equal shared leaves are stored once."""
        shared_leaves = self._shared_leaves
        for index, leaf in enumerate(batch.leaves):
            is_stored = index in shared_leaves and _are_leaves_equal(leaf, shared_leaves[index])
            if index not in self.layout.sliced_indices and not is_stored:
                shared_leaves[index] = leaf.clone() if isinstance(leaf, Tensor) else leaf
        row_types = [_get_row_type(batch.leaves[index]) for index in self.layout.sliced_indices]
        join_key: Hashable
        if batch.size > 1:
            join_key = (self, *row_types, *map(id, shared_leaves.values()))
        else:  # the layout of a batch of size 1 is unknown, so it is never joined with another
            join_key = object()
        examples = []
        for row_index in row_indices:
            leaves = [
                shared_leaves[index] if index in shared_leaves else _copy_row(leaf, row_index)
                for index, leaf in enumerate(batch.leaves)
            ]
            examples.append(Example(leaves, join_key, self))
        return examples

    def sort_examples(self, examples: list[Example]) -> list[Example]:
        """Sort `examples` by descending sequence length, if the layout has a leaf of lengths."""
        lengths_index = self.layout.lengths_index
        if lengths_index is None:
            return examples
        return sorted(examples, key=lambda example: -int(example.leaves[lengths_index][0]))

    def join_examples(self, examples: Sequence[Example]) -> Batch:
        """Build one batch from `examples`, which must have equal join keys."""
        sliced_indices, lengths_index, crops_padding = self.layout
        leaves = list(examples[0].leaves)
        for index in sliced_indices:
            leaves[index] = _concatenate_rows([example.leaves[index] for example in examples])
        if crops_padding and lengths_index is not None:
            max_length = int(max(leaves[lengths_index]))
            for index in _find_padded_leaves(leaves, sliced_indices):
                leaves[index] = leaves[index][:, :max_length].contiguous()
        return tree_unflatten(leaves, self.structure)


@dataclass(frozen=True)
class ExampleSet:
    """Examples in a fixed order. Every batch that an audit runs is built here."""

    examples: Sequence[Example]
    max_batch_size: int

    def __len__(self) -> int:
        return len(self.examples)

    def take_first(self, example_count: int) -> "ExampleSet":
        return ExampleSet(self.examples[:example_count], self.max_batch_size)

    def limit_batch_elements(self, max_element_count: int) -> "ExampleSet":
        """Return these examples in batches of about `max_element_count` input elements at most."""
        tensors = find_tensors(self.examples[0].leaves)
        batch_size = max_element_count // max(sum(tensor.numel() for tensor in tensors), 1)
        return ExampleSet(self.examples, min(max(batch_size, 1), self.max_batch_size))

    def group_examples(self) -> list[list[Example]]:
        """Return each batch's examples. Batches are in the order of their first examples."""
        groups: list[list[Example]] = []
        latest_groups: dict[Hashable, list[Example]] = {}  # by join key
        for example in self.examples:
            group = latest_groups.get(example.join_key)
            if group is None or len(group) >= self.max_batch_size:
                group = latest_groups[example.join_key] = []
                groups.append(group)
            group.append(example)
        return [group[0].splitter.sort_examples(group) for group in groups]

    def iter_batches(self) -> Iterator[Batch]:
        return (group[0].splitter.join_examples(group) for group in self.group_examples())

    def iter_single_example_batches(self) -> Iterator[Batch]:
        """Yield batches of size 1, with the examples in the same order as `iter_batches`."""
        examples = chain.from_iterable(self.group_examples())
        return (example.splitter.join_examples([example]) for example in examples)


def flatten_batch(batch: Batch) -> FlatBatch:
    """Flatten `batch` to leaves, and find those that can be sliced by example.

    Raises:
        UserError: If the batch is empty, or no input tensor has the batch size in dim 0.
    """
    inputs = dict(batch.inputs) if isinstance(batch.inputs, Mapping) else batch.inputs
    targets = None if batch.targets is None else torch.as_tensor(batch.targets)
    batch = Batch(inputs, targets)
    batch_size = get_batch_size(batch)
    leaves, structure = tree_flatten(batch, is_leaf=_is_plain_sequence)
    sliceable_indices = tuple(
        index for index, leaf in enumerate(leaves) if _get_length(leaf) == batch_size
    )
    flat_batch = FlatBatch(leaves, structure, batch_size, sliceable_indices)
    sliceable_inputs = [leaves[index] for index in sliceable_indices if index < len(leaves) - 1]
    if not batch_size or not any(isinstance(leaf, Tensor) for leaf in sliceable_inputs):
        raise UserError(
            "`data`: an audit expects tensors with the examples along the first axis of the "
            f"inputs and targets; got {describe_shapes(flat_batch)}. Make the model batch-first, "
            "or use `stress`"
        )
    return flat_batch


def get_batch_size(batch: Batch) -> int:
    """Return the length of the targets or, if there are none, of the first input tensor."""
    tensors = find_tensors((batch.targets, batch.inputs))
    return _get_length(tensors[0]) if tensors else 0


def describe_shapes(batch: FlatBatch) -> str:
    """Format the shapes of the input tensors and the targets, for an error message."""
    *inputs, targets = batch.leaves
    shapes = [tuple(leaf.shape) for leaf in inputs if isinstance(leaf, Tensor)]
    suffix = "" if targets is None else f" and targets of shape {tuple(targets.shape)}"
    return f"inputs of shapes {shapes}{suffix}"


def list_slicings(batch: FlatBatch) -> list[tuple[int, ...]]:
    """List the candidates for `Layout.sliced_indices`, by ascending number of shared leaves."""
    if batch.size == 1:
        return [batch.sliceable_indices]
    tensor_indices = [index for index, leaf in enumerate(batch.leaves) if isinstance(leaf, Tensor)]
    # The leaf that `get_batch_size` reads is always sliced, and so is at least one input.
    size_leaf_index = tensor_indices[-1] if batch.is_labelled else tensor_indices[0]
    ambiguous_indices = [index for index in batch.sliceable_indices if index != size_leaf_index]
    max_shared_count = len(ambiguous_indices) - 1 if batch.is_labelled else len(ambiguous_indices)
    shared_subsets = chain.from_iterable(
        combinations(ambiguous_indices, shared_count)
        for shared_count in range(max_shared_count + 1)
    )
    return [
        tuple(index for index in batch.sliceable_indices if index not in shared_indices)
        for shared_indices in islice(shared_subsets, MAX_SLICING_COUNT)
    ]


def list_layouts(batches: Sequence[FlatBatch], sliced_indices: tuple[int, ...]) -> list[Layout]:
    """List the candidate layouts for `sliced_indices`, in order of preference.

    An integer input vector may hold sequence lengths. It gives a sorting layout if it descends in
    all `batches`, and a cropping layout if its maximum always equals the padded length.
    """
    sorting_layouts = []
    cropping_layouts = []
    for index in sliced_indices:
        is_input = index < len(batches[0].leaves) - 1
        if is_input and all(_is_integer_vector(batch.leaves[index]) for batch in batches):
            batch_lengths = [[int(length) for length in batch.leaves[index]] for batch in batches]
            if all(lengths == sorted(lengths, reverse=True) for lengths in batch_lengths):
                sorting_layouts.append(Layout(sliced_indices, index))
            padded_lengths = [_get_padded_length(batch.leaves, sliced_indices) for batch in batches]
            if list(map(max, batch_lengths)) == padded_lengths:
                cropping_layouts.append(Layout(sliced_indices, index, crops_padding=True))
    return [*sorting_layouts, Layout(sliced_indices), *cropping_layouts]


def _is_plain_sequence(value: Any) -> bool:
    return type(value) in (list, tuple) and not find_tensors(value)


def _get_length(leaf: Any) -> int:
    """Return the size of dim 0, or 0 for a leaf that cannot be sliced."""
    if isinstance(leaf, Tensor) and (leaf.layout != torch.strided or leaf.is_nested):
        return 0
    if isinstance(leaf, Tensor | np.ndarray):
        return len(leaf) if leaf.ndim else 0
    return len(leaf) if isinstance(leaf, list | tuple) else 0


def _is_integer_vector(leaf: Any) -> bool:
    if isinstance(leaf, Tensor | np.ndarray):
        return leaf.ndim == 1 and type(leaf[0].item()) is int
    return all(isinstance(item, int | np.integer) for item in leaf)


def _get_padded_length(leaves: Sequence[Any], sliced_indices: Sequence[int]) -> int | None:
    """Return the size of dim 1 in the first per-example tensor that has one."""
    tensors = find_tensors([leaves[index] for index in sliced_indices])
    return next((tensor.shape[1] for tensor in tensors if tensor.dim() > 1), None)


def _find_padded_leaves(leaves: Sequence[Any], sliced_indices: Sequence[int]) -> list[int]:
    """Return the indices of the per-example tensors whose dim 1 has the padded length."""
    padded_length = _get_padded_length(leaves, sliced_indices)
    return [
        index
        for index in sliced_indices
        if isinstance(leaves[index], Tensor) and leaves[index].shape[1:2] == (padded_length,)
    ]


def _get_row_type(leaf: Any) -> tuple[Any, ...]:
    """Return a key that is equal for leaves whose rows can be concatenated."""
    return (leaf.shape[1:], leaf.dtype) if isinstance(leaf, Tensor | np.ndarray) else (type(leaf),)


def _copy_row(leaf: Any, row_index: int) -> Any:
    row = leaf[row_index : row_index + 1]
    return clone_tensors(row) if isinstance(leaf, Tensor) else copy(row)


def _concatenate_rows(rows: list[Any]) -> Any:
    if isinstance(rows[0], Tensor):
        return torch.cat(rows)
    if isinstance(rows[0], np.ndarray):
        return np.concatenate(rows)
    return type(rows[0])(chain.from_iterable(rows))


def _are_leaves_equal(first: Any, second: Any) -> bool:
    """Compare two shared leaves. Returns False where equality is unknown, which is always safe."""
    if type(first) is not type(second):
        return False
    if isinstance(first, Tensor):
        is_dense = _get_length(first) > 0 and _get_length(second) > 0
        is_comparable = first.dtype == second.dtype and first.device == second.device
        return is_dense and is_comparable and torch.equal(first, second)
    return first is None or (isinstance(first, int | float | str) and first == second)
