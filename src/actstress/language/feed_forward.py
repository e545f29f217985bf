"""Finding a causal language model's feed-forward layers by tracing its data flow."""

from contextlib import ExitStack
from enum import IntEnum
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from actstress.activations.detection import NAMED_ACTIVATION_FUNCTIONS, is_layer
from actstress.injection.causality import is_causal
from actstress.injection.hooks import INPUT_SUFFIX
from actstress.support.errors import UserError
from actstress.support.tensors import OperationTracer

TRACE_TOKEN_COUNT = 8  # a sufficient input length for `find_feed_forward_sites`
ACTIVATION_OPERATIONS = {*NAMED_ACTIVATION_FUNCTIONS, "expm1"}  # an ELU may be built from expm1
TOKEN_MIXING_OPERATIONS = {
    "matmul",
    "bmm",
    "baddbmm",
    "einsum",
    "conv1d",
    "cumsum",
    "scaled_dot_product_attention",
}


class Provenance(IntEnum):
    """The operations applied to a tensor since the last linear layer. Higher values dominate."""

    LINEAR = 0
    ACTIVATED = 1
    TOKEN_MIXED = 2  # as in attention


@torch.no_grad()
def find_feed_forward_sites(model: Any, tokens: Tensor) -> dict[str, list[str]]:
    """Find each block's feed-forward activation site and residual stream site.

    The feed-forward site is the input of the block's largest projection that maps activated
    values, not mixed across tokens, to the model's hidden size.

    Args:
        model: A Transformers causal language model.
        tokens: The token IDs [1, tokens] on which to trace it.

    Returns:
        Site names in layer order, under the keys `feed_forward` and `residual`.

    Raises:
        UserError: If the model outputs NaN, is not causal, or has no dense feed-forward layers.
    """
    config = model.config.get_text_config()
    provenances = WeakIdKeyDictionary()  # by tensor
    projection_sizes: dict[str, int] = {}  # the weight count of each candidate, by module name

    def propagate_provenance(operation: str, operands: list[Tensor], result: Tensor) -> None:
        provenance = _classify_operation(operation)
        operand_provenances = [provenances.get(operand, provenance) for operand in operands]
        provenances[result] = max([provenance, *operand_provenances])

    def record_projection(name: str, module: Any, args: Any, output: Any) -> None:
        if args and isinstance(output, Tensor):
            is_activated = provenances.get(args[0]) == Provenance.ACTIVATED
            if is_activated and output.shape[-1] == config.hidden_size:
                projection_sizes[name] = module.weight.numel()
            provenances[output] = Provenance.LINEAR

    with ExitStack() as hooks, OperationTracer(propagate_provenance):
        for name, module in model.named_modules():
            if is_layer(module) and module.weight.dim() == 2:
                hooks.enter_context(module.register_forward_hook(partial(record_projection, name)))
        logits = model(tokens).logits
    model_class = type(model).__name__
    if logits.isnan().any():
        raise UserError(
            f"the model ({model_class}) returned NaN logits; expected numbers. Check its weights"
        )
    if not is_causal(lambda x: model(x).logits, tokens, logits, torch.ones_like(tokens).bool()):
        raise UserError(
            f"the model ({model_class}) reads later tokens; expected a causal model, such as GPT-2"
        )
    is_dense = not any("expert" in name for name, _ in model.named_parameters())
    for name, module in model.named_modules():
        if (
            is_dense
            and isinstance(module, nn.ModuleList)
            and len(module) == config.num_hidden_layers
        ):
            block_names = [f"{name}.{index}" for index in range(len(module))]
            projection_names = [
                _find_largest_projection(projection_sizes, block_name) for block_name in block_names
            ]
            if all(projection_names):
                input_sites = [projection + INPUT_SUFFIX for projection in projection_names]
                return {"feed_forward": input_sites, "residual": block_names}
    raise UserError(
        f"found no dense feed-forward layers in the model ({model_class}); expected one per block. "
        "Call `actstress.audit` with explicit `sites`"
    )


def _classify_operation(operation: str) -> Provenance:
    if operation in TOKEN_MIXING_OPERATIONS:
        return Provenance.TOKEN_MIXED
    return Provenance.ACTIVATED if operation in ACTIVATION_OPERATIONS else Provenance.LINEAR


def _find_largest_projection(projection_sizes: dict[str, int], block_name: str) -> str:
    """Return the name of the block's largest projection (the last of any tie), or "" if none."""
    names = [name for name in reversed(projection_sizes) if name.startswith(f"{block_name}.")]
    return max(names, key=projection_sizes.__getitem__, default="")
