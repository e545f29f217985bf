"""Differential test of `stress` on random models with state, aliasing and in-place operations."""

from copy import deepcopy
from random import Random

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import actstress
from actstress.distortions import sample_masks

WIDTH = 6
MASK_COUNT = 4
BLOCK_COUNT = 6
STEP_COUNT = 12
UPDATE_MODES = ["attribute", "in place", "unversioned", "write only", "when large", "buffer"]
OPERATIONS = [*["call"] * 6, "add", "add in place", "add in small batch", "view", "add weight"]


class StatefulModule(nn.Module):
    """Adds its `state` to the input, and then updates it in one of the `UPDATE_MODES`."""

    def __init__(self, update_mode):
        super().__init__()
        self.update_mode = update_mode
        if update_mode == "attribute":
            self.state = torch.zeros(WIDTH)
        else:
            self.register_buffer("state", torch.zeros(WIDTH))

    def forward(self, x):
        output = x + self.state
        if self.update_mode == "in place":
            self.state.add_(x.mean(0))
        elif self.update_mode == "unversioned":
            self.state.data += x.mean(0)
        elif self.update_mode == "write only":
            self.unread_state = x * 2
        elif self.update_mode != "when large" or x.abs().max() > 5:
            self.state = x.mean(0).tanh()
        return output


class UniformNoise(nn.Module):
    def forward(self, x):
        return x + torch.rand(WIDTH)


class RandomModel(nn.Module):
    """Each step applies one of the `OPERATIONS` to an earlier value."""

    def __init__(self, rng):
        super().__init__()
        self.first = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 3)
        self.blocks = nn.ModuleList(create_random_block(rng) for _ in range(BLOCK_COUNT))
        self.steps = []
        for step_index in range(STEP_COUNT):
            operation = rng.choice(OPERATIONS)
            block_index = rng.randrange(BLOCK_COUNT)
            value_index = rng.choice([-1, -1, rng.randint(0, step_index)])
            self.steps.append((operation, block_index, value_index))

    def forward(self, x):
        values = [self.first(x)]
        for operation, block_index, value_index in self.steps:
            value = values[value_index]
            if operation == "call":
                value = self.blocks[block_index](value)
            elif operation == "add":
                value = value + values[-1]
            elif operation == "view":
                value = value[:]
            elif operation == "add weight":
                value = value + self.head.weight[0]
            elif operation == "add in place" or len(x) < 4:
                value += values[-1].sin()
            values.append(value)
        return self.head(sum(values))


def create_random_block(rng):
    linear = nn.Linear(WIDTH, WIDTH)
    return rng.choice(
        [
            *[linear] * 6,
            nn.ReLU(inplace=True),
            nn.LeakyReLU(0.3, inplace=True),
            nn.Tanh(),
            nn.Identity(),
            nn.Sequential(nn.Hardtanh(-4, 4, inplace=True), linear),  # clips only later batches
            nn.Sequential(linear, nn.ELU(inplace=True), nn.LayerNorm(WIDTH)),
            UniformNoise(),
            StatefulModule(rng.choice(UPDATE_MODES)),
        ]
    )


@torch.no_grad()
def compute_reference_loss(model, batches, site, mask):
    """Return the mean loss of a copy of `model`, with `mask`, if any, applied at `site`."""
    model = deepcopy(model).eval()
    module_name, _, suffix = site.partition(":")
    module = model.get_submodule(module_name)
    apply_mask = torch.Tensor.mul_ if getattr(module, "inplace", False) else torch.mul
    if mask is None:
        pass
    elif suffix == "weight":
        module.weight *= mask[:, None]
    elif suffix == "input":
        module.register_forward_pre_hook(lambda _, args: apply_mask(args[0], mask))
    else:
        module.register_forward_hook(lambda _, __, output: apply_mask(output, mask))
    logits = []
    for inputs, _ in batches:
        torch.manual_seed(0)
        logits.append(model(inputs.clone()))
    return cross_entropy(torch.cat(logits), torch.cat([labels for _, labels in batches])).item()


@pytest.mark.filterwarnings("ignore:site .* is changed in place")
@pytest.mark.parametrize("seed", [*range(40), 850])
def test_stress_matches_reference_hook_loop(seed):
    rng = Random(seed)
    torch.manual_seed(seed)
    model = RandomModel(rng)
    original_model = deepcopy(model)
    batches = [
        (scale * torch.randn(batch_size, WIDTH), torch.randint(3, (batch_size,)))
        for batch_size, scale in [(7, 0.3), (rng.randint(1, 3), 10), (5, 1)]
    ]
    all_widths = actstress.sites(model, batches[0][0]).set_index("site")["width"]
    widths_by_site = dict(rng.sample(list(all_widths.items()), 4)) | {"head:weight": 3}

    sites = list(widths_by_site)
    scores = actstress.stress(model, iter(batches), sites, {"noise": [0, 1]}, MASK_COUNT)

    expected = []
    for site, width in widths_by_site.items():
        masks = torch.tensor(sample_masks("noise", 1, int(width), MASK_COUNT, 0)).float()
        for mask in (None, *masks):
            expected.append(compute_reference_loss(original_model, batches, site, mask))
    assert scores["loss"].tolist() == pytest.approx(expected, rel=1e-5)
    torch.testing.assert_close(model.state_dict(), original_model.state_dict(), rtol=0, atol=0)
