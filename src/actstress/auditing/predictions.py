"""Running one forward pass of an audited model, and reading its logits and labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from actstress.auditing.batch_layout import get_batch_size
from actstress.injection.batches import Batch
from actstress.injection.hooks import Hook, ValueSite, register_hooks
from actstress.injection.model import WrappedModel
from actstress.injection.scoring import Scorer
from actstress.injection.state import StateDiff
from actstress.support.tensors import find_tensors


class Prediction(NamedTuple):
    """The result of one forward pass.

    Attributes:
        logits: [predictions, classes].
        labels: [predictions], with `IGNORE_INDEX` where a prediction is not scored. For a batch
            without targets, these are the predicted classes.
        state: The model's state after the pass.
    """

    logits: Tensor
    labels: Tensor
    state: StateDiff | None


def predict_batch(
    scorer: Scorer,
    batch: Batch,
    hooks: Mapping[ValueSite, Hook] | None = None,
    state: StateDiff | None = None,
) -> Prediction:
    """Run one pass on `batch`, with `hooks` registered and starting from the model's `state`."""
    with scorer.model.prepare_passes(batch.inputs) as passes:
        with register_hooks((hooks or {}).items()):
            outputs, next_state = passes.run_pass(state)
        task = scorer.read_task(outputs, passes.inputs, batch.targets, state)
    return Prediction(task.read_logits(outputs), task.labels, next_state)


def is_language_model(model: WrappedModel, batch: Batch, logits: Tensor) -> bool:
    """Return whether `logits` [predictions, classes] score the model's vocabulary at each token."""
    prediction_count, class_count = logits.shape
    embeddings = [module for module in model.module.modules() if isinstance(module, nn.Embedding)]
    if not any(embedding.num_embeddings == class_count for embedding in embeddings):
        return False
    if model.is_encoder_decoder:
        return prediction_count > get_batch_size(batch)
    tokens = get_main_input(batch.inputs)
    is_sequence = tokens.dim() == 2 and not tokens.is_floating_point()
    return is_sequence and tokens.numel() == prediction_count and int(tokens.max()) < class_count


def get_main_input(inputs: Any) -> Tensor:
    """Return `inputs["input_ids"]` if it exists, and otherwise the first tensor in `inputs`."""
    if isinstance(inputs, dict):
        inputs = inputs.get("input_ids", inputs)
    return find_tensors(inputs)[0]
