"""Parsing a user's data into batches of inputs and targets."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from inspect import Parameter, signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from actstress.support.errors import UserError
from actstress.support.tensors import find_tensors
from actstress.support.torch_internals import unwrap_compiled

LABEL_KEYS = ("labels", "label")
DECODER_INPUT_KEYS = ("labels", "decoder_input_ids", "decoder_inputs_embeds")

Forward = Callable[[Any, Any], Any]  # (model, inputs) to outputs


class Batch(NamedTuple):
    """One batch of a user's data.

    Attributes:
        inputs: A tuple of positional arguments, a dict of keyword arguments, or a single argument.
        targets: The labels or a custom metric's targets; None if the data is unlabelled.
    """

    inputs: Any
    targets: Any


def read_batches(
    model: nn.Module,
    data: Iterable[Any],
    parameter_name: str = "data",
    forward: Forward | None = None,
) -> Iterator[Batch]:
    """Parse each item of `data` as a `Batch`.

    Args:
        model: The model, whose signature determines whether the labels are inputs too.
        data: Yields `(inputs, targets)` pairs, mappings or unlabelled tensors.
        parameter_name: The name of `data` in error messages.
        forward: The user's function that runs the model, if any. No decoder labels are added then.

    Raises:
        UserError: If `data` is empty, or is not an iterable of batches.
    """
    if isinstance(data, tuple | list) and len(data) == 2 and _is_input_target_pair(*data):
        raise _make_format_error(parameter_name, "is a single (inputs, targets) pair")
    if isinstance(data, Tensor | Mapping) or not isinstance(data, Iterable):
        raise _make_format_error(parameter_name, f"has type {type(data).__name__}")
    is_empty = True
    for raw_batch in data:
        is_empty = False
        batch = _parse_batch(model, raw_batch, parameter_name)
        yield batch if forward else _add_decoder_labels(model, batch)
    if is_empty:
        raise UserError(
            f"`{parameter_name}` is empty; expected at least one batch. If it is an iterator, it "
            "may be exhausted"
        )


def count_examples(inputs: Any, targets: Any) -> int:
    """Return the batch size: the length of a list of inputs, or of the first non-scalar tensor."""
    if type(inputs) is list:
        return len(inputs)
    return next((len(tensor) for tensor in find_tensors((targets, inputs)) if tensor.dim()), 1)


def is_encoder_decoder(model: nn.Module) -> bool:
    """Return whether the Transformers `config` of `model` declares an encoder-decoder."""
    return getattr(getattr(model, "config", None), "is_encoder_decoder", False)


def find_encoder_decoders(model: nn.Module) -> list[nn.Module]:
    """Find the Transformers encoder-decoders that generate text: `model`, or modules within it."""
    return [
        module
        for module in model.modules()
        if is_encoder_decoder(module) and hasattr(module, "generate")
    ]


def check_decoder_inputs(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raise `UserError` if an encoder-decoder's call has none of the `DECODER_INPUT_KEYS`."""
    arguments = dict(zip(get_forward_parameters(module), args, strict=False)) | kwargs
    if all(arguments.get(key) is None for key in DECODER_INPUT_KEYS):
        raise UserError(
            f"`data`: {type(module).__name__} was called with {list(arguments)}, so its decoder "
            "would not read the labels. Pass that module itself as the model, or yield "
            "`({**inputs, 'labels': labels}, labels)` and pass the labels on to it"
        )


def get_forward_parameters(model: nn.Module) -> Mapping[str, Parameter]:
    return signature(unwrap_compiled(model).forward).parameters


def to_forward_arguments(model: nn.Module, inputs: Any) -> Any:
    """Convert a list of `inputs` to a tuple of positional arguments, unless `model` takes a list.

    A `DataLoader` collates a tuple of arguments into a list, but a detector takes a list of images.
    """
    if type(inputs) is not list or len(inputs) < 2:
        return inputs
    positional_parameters = [
        parameter
        for parameter in get_forward_parameters(model).values()
        if parameter.kind <= Parameter.VAR_POSITIONAL
    ]
    if any(parameter.kind == Parameter.VAR_POSITIONAL for parameter in positional_parameters):
        return tuple(inputs)
    if len(inputs) > len(positional_parameters):
        return inputs
    if "list" in str(positional_parameters[0].annotation).lower():
        return inputs
    are_images = all(
        isinstance(item, Tensor) and item.dim() == 3 and len(item) in (1, 3) for item in inputs
    )
    requires_second_argument = positional_parameters[1].default is Parameter.empty
    return inputs if are_images and not requires_second_argument else tuple(inputs)


def _is_input_target_pair(first: Any, second: Any) -> bool:
    """Distinguish `(inputs, targets)` from two unlabelled batches, which share rank and dtype."""
    if not isinstance(second, Tensor):
        return second is None
    if not isinstance(first, Tensor):
        return True
    return first.dim() != second.dim() or first.dtype != second.dtype


def _parse_batch(model: nn.Module, batch: Any, parameter_name: str) -> Batch:
    if isinstance(batch, Tensor):
        return Batch(batch, None)
    if isinstance(batch, Mapping):
        inputs = dict(batch)
        label_key = next((key for key in LABEL_KEYS if key in inputs), None)
        if label_key in get_forward_parameters(model):
            # An encoder-decoder derives its decoder's inputs from the labels, so they stay inputs.
            return Batch(inputs, inputs.get(label_key))
        targets = inputs.pop(label_key, None)
        return Batch(inputs, targets)
    if isinstance(batch, tuple | list) and len(batch) in (1, 2):
        return Batch(batch[0], batch[1] if len(batch) == 2 else None)
    problem = f"yielded an item of type {type(batch).__name__}"
    if isinstance(batch, tuple | list):
        problem += f" and length {len(batch)}"
    raise _make_format_error(parameter_name, problem)


def _add_decoder_labels(model: nn.Module, batch: Batch) -> Batch:
    """Pass the targets as `labels` to a Transformers encoder-decoder, whose decoder reads them."""
    inputs, targets = batch
    if targets is None or not (is_encoder_decoder(model) and hasattr(model, "generate")):
        return batch
    if not isinstance(inputs, Mapping):
        positional_arguments = inputs if isinstance(inputs, tuple | list) else [inputs]
        inputs = dict(zip(get_forward_parameters(model), positional_arguments, strict=False))
    if any(inputs.get(key) is not None for key in DECODER_INPUT_KEYS):
        return batch
    labels = torch.as_tensor(targets).contiguous()
    return Batch({**inputs, "labels": labels}, labels)


def _make_format_error(parameter_name: str, problem: str) -> UserError:
    return UserError(
        f"`{parameter_name}` {problem}; expected an iterable of batches: (inputs, targets) pairs, "
        "mappings or unlabelled tensors. Put a single batch in a list, and a Dataset in a "
        "DataLoader"
    )
