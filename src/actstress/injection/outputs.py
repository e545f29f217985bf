"""Extracting logits from a model's outputs and aligning labels with them. Ambiguity is an error."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from actstress.injection.causality import is_causal
from actstress.injection.output_scale import (
    OutputScale,
    check_output_scale,
    convert_to_logits,
    find_output_scale,
)
from actstress.injection.padding import IGNORE_INDEX
from actstress.support.errors import UserError
from actstress.support.tensors import find_tensors

LOGIT_KEYS = ("logits", "out")  # used by Transformers and by torchvision's segmentation models
FLOAT32_INFO = torch.finfo(torch.float32)
METRIC_ADVICE = "pass a function as `metric`"

OutputSelector = int | str | Callable[[Any], Any] | None  # the argument `output`
ModelFunction = Callable[[Any], Any]  # inputs to clean outputs


class ClassificationTask(NamedTuple):
    """A batch's labels, and the functions that read the outputs of any pass on that batch.

    Attributes:
        read_logits: Maps the model's outputs to logits [predictions, classes].
        labels: Class indices [predictions], with `IGNORE_INDEX` where a prediction is not scored.
        read_raw_outputs: Maps the outputs to [unpadded predictions, outputs], with no conversion.
    """

    read_logits: Callable[[Any], Tensor]
    labels: Tensor
    read_raw_outputs: Callable[[Any], Tensor]


class OutputReader:
    """Creates each batch's `ClassificationTask`, and caches what it infers about the model.

    Args:
        metric: `"auto"`, `"classification"` or `"next_token"`.
        output: Selects the logits among the model's outputs.
        is_encoder_decoder: Whether the logits have the positions of a decoder.
    """

    def __init__(self, metric: str, output: OutputSelector, is_encoder_decoder: bool) -> None:
        self._metric = metric
        self._output = output
        self._is_encoder_decoder = is_encoder_decoder
        self._is_causal: bool | None = None
        self._scale: OutputScale | None = None
        self._class_axis: int | None = None  # in the latest batch

    def read_example_logits(self, outputs: Any, example_count: int) -> Tensor:
        """Return float32 logits [examples, classes] for any batch size, after a `read_task`."""
        assert self._scale
        rows = self._select_logits(outputs).reshape(example_count, -1)
        return convert_to_logits(rows, self._scale).float()

    def read_task(
        self, outputs: Any, inputs: Any, targets: Any, run_model: ModelFunction
    ) -> ClassificationTask:
        """Infer a batch's labels and the format of its logits.

        Args:
            outputs: The model's clean outputs on `inputs`.
            inputs: The batch's inputs.
            targets: The batch's targets, or None to use the clean predictions as labels.
            run_model: Runs an extra pass, to probe the output scale or causality.
        """
        select_logits = self._select_logits
        if self._is_squeezed(select_logits(outputs), inputs, targets):
            select_logits = self._select_squeezed_logits
        clean_logits = select_logits(outputs)
        if not clean_logits.is_floating_point() or not clean_logits.dim():
            raise UserError(
                f"the model's output holds no logits: it is {_describe_tensor(clean_logits)}; "
                f"expected a floating-point tensor with at least one axis, so {METRIC_ADVICE}"
            )
        tokens = _find_tokens(inputs, clean_logits)
        targets = None if targets is None else _to_labels(targets, clean_logits)
        is_sequence = tokens is not None or self._is_encoder_decoder
        class_axis = _find_class_axis(clean_logits, targets, is_sequence, self._class_axis)
        self._class_axis = class_axis
        clean_rows = _flatten_predictions(clean_logits, class_axis)
        if self._scale:
            check_output_scale(clean_rows, self._scale)
        else:
            self._scale = find_output_scale(clean_rows, lambda: select_logits(run_model(inputs)))
        scale = self._scale
        # A model may exclude a class with a logit of -inf, which must not count as an overflow.
        clean_row_logits = convert_to_logits(clean_rows, scale)
        has_excluded_class = not clean_row_logits.amin(1).gt(-torch.inf).all()
        is_excluded = clean_row_logits.isneginf() if has_excluded_class else None
        token_mask = None
        if tokens is not None and not self._is_encoder_decoder:
            token_mask = get_token_mask(inputs, tokens)

        def read_logits(outputs: Any) -> Tensor:
            rows = _flatten_predictions(select_logits(outputs), class_axis)
            logits = convert_to_logits(rows, scale)
            if is_excluded is not None:
                lowest_value = max(torch.finfo(logits.dtype).min, FLOAT32_INFO.min)
                return logits.masked_fill(is_excluded, lowest_value)
            return logits

        def read_raw_outputs(outputs: Any) -> Tensor:
            rows = _flatten_predictions(select_logits(outputs), class_axis)
            return rows if token_mask is None else rows[token_mask.flatten()]

        if targets is None:
            is_single_output = class_axis is None or clean_logits.shape[class_axis] == 1
            if is_single_output and scale == "logits" and self._metric == "auto":
                raise UserError(
                    "`metric` is 'auto', but the model has a single output and `data` has no "
                    "labels; for a logit, pass metric='classification', and for a regression, "
                    f"{METRIC_ADVICE}"
                )
            return _create_unlabelled_task(read_logits, read_raw_outputs, outputs, token_mask)
        if self._metric != "classification" and tokens is not None and token_mask is not None:
            targets, token_mask = self._align_token_targets(
                clean_logits, inputs, tokens, targets, token_mask, run_model
            )
        elif self._metric == "next_token":
            raise UserError(
                "metric='next_token' needs a causal model's input tokens [examples, positions] and "
                f"logits [examples, positions, classes]; got logits {tuple(clean_logits.shape)}"
            )
        labels = targets.flatten()
        if token_mask is not None:
            labels = labels.where(token_mask.flatten(), IGNORE_INDEX)
        _check_label_range(labels, class_count=clean_row_logits.shape[1])
        return ClassificationTask(read_logits, labels, read_raw_outputs)

    def _select_logits(self, outputs: Any) -> Tensor:
        """Select the tensor of `outputs` that holds the logits or probabilities."""
        outputs = select_output(outputs, self._output)
        if isinstance(outputs, Tensor):
            return outputs
        fields = outputs if isinstance(outputs, Mapping) else getattr(outputs, "__dict__", {})
        for key in LOGIT_KEYS:
            if (logits := fields.get(key, getattr(outputs, key, None))) is not None:
                return logits
        candidates = [
            tensor
            for tensor in find_tensors(outputs)
            if tensor.is_floating_point() and tensor.dim()
        ]
        if not candidates or "last_hidden_state" in fields:
            raise UserError(
                f"the model's output, of type {type(outputs).__name__}, holds no logits; "
                f"{METRIC_ADVICE}"
            )
        if len(candidates) > 1:
            shapes = [tuple(tensor.shape) for tensor in candidates]
            raise UserError(
                f"the model returns tensors of shapes {shapes}; expected one, so pass the index or "
                "key of the logits as `output`"
            )
        return candidates[0]

    def _select_squeezed_logits(self, outputs: Any) -> Tensor:
        return self._select_logits(outputs)[None]

    def _is_squeezed(self, clean_logits: Tensor, inputs: Any, targets: Any) -> bool:
        """Return whether the batch size is 1 and the model has removed the batch axis."""
        is_vector = clean_logits.dim() == 1 and len(clean_logits) > 1
        # `_scale` is unset on the first batch, where a scalar may be a loss.
        is_scalar_logit = clean_logits.dim() == 0 and self._scale
        if not (is_vector or is_scalar_logit):
            return False
        batch_tensors = find_tensors(inputs)[:1] + find_tensors(targets)[:1]
        return bool(batch_tensors) and all(tensor.shape[:1] == (1,) for tensor in batch_tensors)

    def _align_token_targets(
        self,
        clean_logits: Tensor,
        inputs: Any,
        tokens: Tensor,
        targets: Tensor,
        token_mask: Tensor,
        run_model: ModelFunction,
    ) -> tuple[Tensor, Tensor]:
        """Return each position's label and whether it is scored, both [examples, positions].

        If the model is causal and `targets` equal `tokens`, they are shifted left by one position.
        """
        if isinstance(inputs, tuple | list) and len(inputs) > 1:
            raise UserError(
                f"`data`: a batch has {len(inputs)} positional inputs; expected a mapping, so that "
                "`attention_mask` can be identified"
            )
        is_ignored = (targets == IGNORE_INDEX) | ~token_mask
        # A prediction counts only if neither its token nor the next one is padding.
        has_next_token = token_mask & torch.cat([token_mask[:, 1:], token_mask[:, -1:]], 1)
        are_input_tokens = ((targets == tokens) | is_ignored).all()
        is_next_token = (targets[:, :-1] == tokens[:, 1:]) | (is_ignored | ~has_next_token)[:, :-1]
        if is_next_token.all() and not are_input_tokens:
            # If the targets mark the padding themselves, each row's last target is valid too.
            is_padding_marked = (targets[~token_mask] == IGNORE_INDEX).all()
            return targets, token_mask if is_padding_marked else has_next_token
        if self._is_causal is None:
            predict_logits = partial(self._predict_logits, inputs, run_model)
            self._is_causal = is_causal(predict_logits, tokens, clean_logits, token_mask)
        if not self._is_causal and self._metric == "auto":
            return targets, token_mask
        if not self._is_causal:
            raise UserError(
                f"metric={self._metric!r} needs a causal model, but `model` reads later tokens; "
                "pass metric='classification'"
            )
        if not are_input_tokens:
            raise UserError(
                "`data`: the targets are neither the input tokens nor the next ones; for a class "
                "at each position, pass metric='classification'"
            )
        shifted_targets = targets.roll(-1, 1)
        shifted_targets[:, -1] = IGNORE_INDEX
        return shifted_targets, has_next_token

    def _predict_logits(self, inputs: Any, run_model: ModelFunction, tokens: Tensor) -> Tensor:
        """Return the logits for `inputs` with their tokens replaced by `tokens`."""
        if isinstance(inputs, Mapping):
            return self._select_logits(run_model({**inputs, _get_token_key(inputs): tokens}))
        return self._select_logits(run_model(tokens))


def select_output(outputs: Any, output: OutputSelector) -> Any:
    """Apply `output` to `outputs`: as an index, a key or a function. None selects them all."""
    if output is None:
        return outputs
    if callable(output):
        return output(outputs)
    try:
        if not isinstance(outputs, Tensor):
            return outputs[output]
    except (LookupError, TypeError):
        pass
    raise UserError(
        f"`output`: the model's {type(outputs).__name__} of outputs has no item {output!r}; "
        "expected an index or key of a tuple or mapping, or a function"
    )


def get_token_mask(inputs: Any, tokens: Tensor) -> Tensor:
    """Return a boolean [examples, positions] that is true where `tokens` are not padding."""
    attention_mask = inputs.get("attention_mask") if isinstance(inputs, Mapping) else None
    if attention_mask is None or attention_mask.dim() != 2:
        return torch.ones_like(tokens, dtype=torch.bool)
    # With a key-value cache, the mask also covers earlier tokens.
    return attention_mask[:, -tokens.shape[1] :].to(tokens.device).bool()


def _create_unlabelled_task(
    read_logits: Callable[[Any], Tensor],
    read_raw_outputs: Callable[[Any], Tensor],
    clean_outputs: Any,
    token_mask: Tensor | None,
) -> ClassificationTask:
    """Use the clean prediction as each unpadded position's label, so that a clean pass scores 100%.

    Where clean classes tie, the first one is the label, and it wins that tie in every pass.
    """
    clean_logits = read_logits(clean_outputs).detach()
    max_logits, predictions = clean_logits.max(1, keepdim=True)
    if token_mask is None:
        is_scored = torch.ones_like(max_logits, dtype=torch.bool)
    else:
        is_scored = token_mask.reshape(-1, 1)
    if (~clean_logits.isfinite() & is_scored).any():
        raise UserError(
            "the model's clean outputs hold NaN or infinity, and `data` has no labels; "
            "expected finite outputs to compare with, so check the inputs and the weights"
        )
    labels = predictions.where(is_scored, IGNORE_INDEX)[:, 0]
    is_tied = (clean_logits == max_logits).sum(1, keepdim=True) > 1
    if not is_tied.any():
        return ClassificationTask(read_logits, labels, read_raw_outputs)

    def read_untied_logits(outputs: Any) -> Tensor:
        logits = read_logits(outputs).float()
        label_logits = logits.detach().gather(1, predictions)
        increments = label_logits.abs() * FLOAT32_INFO.eps + FLOAT32_INFO.tiny
        return logits.scatter_add(1, predictions, increments.where(is_tied, 0))

    return ClassificationTask(read_untied_logits, labels, read_raw_outputs)


def _get_token_key(inputs: Mapping[str, Any]) -> str:
    return "input_ids" if "input_ids" in inputs else next(iter(inputs))


def _find_tokens(inputs: Any, logits: Tensor) -> Tensor | None:
    """Return the input tokens [examples, positions] if `logits` have those positions, else None."""
    if isinstance(inputs, Mapping):
        inputs = inputs[_get_token_key(inputs)]
    tensors = find_tensors(inputs)
    if not tensors or tensors[0].is_floating_point() or logits.dim() != 3:
        return None
    return tensors[0].to(logits.device) if tensors[0].shape == logits.shape[:2] else None


def _to_labels(targets: Any, logits: Tensor) -> Tensor:
    """Convert `targets` to class indices on the device of `logits`. Binary ones may be floats."""
    try:
        labels = torch.as_tensor(targets)
    except (TypeError, ValueError, RuntimeError):
        raise UserError(
            f"`data`: the targets, of type {type(targets).__name__}, do not convert to a tensor; "
            f"expected class indices. For other targets, {METRIC_ADVICE}"
        ) from None
    if logits.dim() <= 2 and labels.shape == (len(logits), 1):
        labels = labels[:, 0]
    is_binary = logits.dim() == 1 or logits.shape[1] == 1
    if labels.is_floating_point() and not (is_binary and ((labels == 0) | (labels == 1)).all()):
        raise _make_mismatch_error(logits, labels)
    return labels.long().to(logits.device)


def _check_label_range(labels: Tensor, class_count: int) -> None:
    is_invalid = ((labels < 0) | (labels >= class_count)) & (labels != IGNORE_INDEX)
    if is_invalid.any():
        raise UserError(
            f"`data`: a target is {int(labels[is_invalid][0])}; expected a class index from 0 to "
            f"{class_count - 1}, or {IGNORE_INDEX} to ignore it"
        )


def _find_class_axis(
    logits: Tensor, targets: Tensor | None, is_sequence: bool, previous_axis: int | None
) -> int | None:
    """Find the class axis of `logits`, or return None if they are one logit per example.

    `previous_axis`, from the previous batch, decides if several axes match `targets`.
    """
    if logits.dim() == 1 and (targets is None or targets.shape == logits.shape):
        return None
    if targets is not None and targets.shape == logits.shape and logits.shape[1] == 1:
        return 1
    if is_sequence:
        axes = [-1]
    elif logits.dim() == 3:  # the classes may be second, as in torch's losses, or last
        axes = [1, -1]
    else:
        axes = [1] if logits.dim() > 1 else []
    if targets is not None:
        axes = [axis for axis in axes if logits.select(axis, 0).shape == targets.shape]
    if previous_axis in axes:  # this batch's sequence length may equal the class count
        return previous_axis
    if len(axes) != 1:
        raise _make_mismatch_error(logits, targets)
    return axes[0]


def _flatten_predictions(outputs: Tensor, class_axis: int | None) -> Tensor:
    """Reshape `outputs` to [predictions, outputs]."""
    if class_axis is None:
        return outputs[:, None]
    return outputs.movedim(class_axis, -1).flatten(0, -2) if outputs.dim() > 2 else outputs


def _make_mismatch_error(logits: Tensor, targets: Tensor | None) -> UserError:
    target_description = "no" if targets is None else _describe_tensor(targets)
    return UserError(
        f"cannot read logits {tuple(logits.shape)} with {target_description} targets; expected one "
        f"class axis, and a class index for each prediction. For other tasks, {METRIC_ADVICE}"
    )


def _describe_tensor(tensor: Tensor) -> str:
    return f"{tensor.dtype} {tuple(tensor.shape)}"
