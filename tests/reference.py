"""Reference networks, trainer and evaluator, which share no numerical code with the library."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from actstress.support.seeding import create_rng


def apply_swiglu(x):
    unit_count = x.shape[1] // 2
    return x[:, :unit_count] * torch.sigmoid(x[:, :unit_count]) * x[:, unit_count:]


PARAMETERLESS_ACTIVATIONS = {  # the activations that have no parameters
    "mish": lambda x: x * torch.tanh(torch.log1p(torch.exp(x))),
    "tanh_shifted": lambda x: 1 + torch.tanh(x - 1.3),
    "relu_squared": lambda x: x * x * (x > 0),
    "identity": nn.Identity(),
    "sigmoid": nn.Sigmoid(),
    "tanh": nn.Tanh(),
    "hardtanh": nn.Hardtanh(),
    "asinh": lambda x: torch.log(x + torch.sqrt(x * x + 1)),
    "softshrink": nn.Softshrink(),
    "relu": nn.ReLU(),
    "relu1": lambda x: x.clamp(0, 1),
    "leaky_relu": nn.LeakyReLU(0.01),
    "elu": nn.ELU(),
    "gelu": nn.GELU(),
    "gelu_approx": nn.GELU("tanh"),
    "gelu_capped": lambda x: torch.tanh(F.gelu(x)),
    "silu": nn.SiLU(),
    "swiglu": apply_swiglu,
    "softmax": nn.Softmax(1),
}
NORM_CLASSES = {
    "layer": nn.LayerNorm,
    "rms": nn.RMSNorm,
    "batch": nn.BatchNorm1d,
    "none": nn.Identity,
}


class DynamicTanh(nn.Module):
    def __init__(self, unit_count):
        super().__init__()
        self.alpha = nn.Parameter(torch.tensor([0.5]))
        self.gamma = nn.Parameter(torch.ones(unit_count))
        self.beta = nn.Parameter(torch.zeros(unit_count))

    def forward(self, x):
        return torch.addcmul(self.beta, self.gamma, torch.tanh(x * self.alpha))


class ReferenceMLP(nn.Module):
    """The reference MLP for the `ModelParams` `model`, with the `state_dict` `weights`."""

    def __init__(self, activation, model, weights):
        super().__init__()
        names = activation.split("-")
        layer_activations = names[:1] * (model.depth - 1) + names[-1:]
        self.residual = model.residual
        self.blocks = nn.ModuleList(nn.Module() for _ in range(model.depth))
        for layer_index, block in enumerate(self.blocks):
            output_size, input_size = weights[f"blocks.{layer_index}.linear.weight"].shape
            block.linear = nn.Linear(input_size, output_size)
            block.norm = NORM_CLASSES[model.norm](output_size, eps=1e-5)
            block.activation = create_reference_activation(
                layer_activations[layer_index], output_size
            )
        self.head = nn.Linear(*weights["head.weight"].shape[::-1])
        self.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})

    def forward(self, x, intervene=lambda layer_index, site, value: value):
        x = x.flatten(1)
        for layer_index, block in enumerate(self.blocks):
            y = intervene(layer_index, "pre_norm", block.linear(x))
            y = intervene(layer_index, "post_norm", block.norm(y))
            y = intervene(layer_index, "post_activation", block.activation(y))
            x = x + y if self.residual and layer_index > 0 and x.shape == y.shape else y
        return self.head(x)


class ReferenceResNet(nn.Module):
    """He et al.'s ResNet with batch norm, with the arrays of `weights` in their order."""

    def __init__(self, activation, model, weights):
        super().__init__()
        self.layers = nn.ModuleList()
        input_count = 1
        for factor in [1] + [factor for factor in (1, 2, 4) for _ in range(2 * model.depth)]:
            count = factor * model.width
            layer = nn.Module()
            stride = 2 if count == 2 * input_count and self.layers else 1
            layer.conv = nn.Conv2d(input_count, count, 3, stride, padding=1, bias=False)
            layer.norm = nn.BatchNorm2d(count)
            layer.activation = create_reference_activation(activation, count)
            self.layers.append(layer)
            input_count = count
        self.head = nn.Linear(input_count, 10)
        load_arrays(self, weights)

    def forward(self, x):
        for index, layer in enumerate(self.layers):
            if index % 2:
                block_input = x
            x = layer.norm(layer.conv(x))
            if index and not index % 2:
                stride = x.shape[1] // block_input.shape[1]
                shortcut = block_input[:, :, ::stride, ::stride]
                x = x + torch.cat([shortcut, 0 * shortcut][:stride], 1)
            x = layer.activation(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


class ReferenceGPT(nn.Module):
    """A pre-norm GPT on torch's attention, with the arrays of `weights` in their order."""

    def __init__(self, activation, model, weights):
        super().__init__()
        width = model.width
        class_count = len(weights["head.bias"])
        unit_count, projection_count = (
            (8 * width // 3, 2) if activation == "swiglu" else (4 * width, 1)
        )
        self.activation = create_reference_activation(activation, unit_count)
        self.position = nn.Parameter(torch.empty(model.context, width))
        self.embed = nn.Embedding(class_count, width)
        self.blocks = nn.ModuleList(nn.Module() for _ in range(model.depth))
        for block in self.blocks:
            block.first_norm = nn.LayerNorm(width)
            block.attention = nn.MultiheadAttention(width, model.heads, batch_first=True)
            block.second_norm = nn.LayerNorm(width)
            block.up = nn.Linear(width, projection_count * unit_count)
            block.down = nn.Linear(unit_count, width)
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, class_count)
        load_arrays(self, weights)

    def forward(self, tokens):
        x = self.embed(tokens) + self.position
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        for block in self.blocks:
            normed = block.first_norm(x)
            x = x + block.attention(normed, normed, normed, attn_mask=mask)[0]
            hidden = block.up(block.second_norm(x)).flatten(0, 1)
            x = x + block.down(self.activation(hidden)).view_as(x)
        return self.head(self.norm(x))


def load_arrays(network, weights):
    tensors = map(torch.tensor, weights.values())
    network.load_state_dict(dict(zip(network.state_dict(), tensors, strict=True)))


def create_reference_activation(name, unit_count):
    """Return the reference implementation of the built-in activation `name`."""
    if name == "dyt":
        return DynamicTanh(unit_count)
    if name == "prelu":
        return nn.PReLU()
    return PARAMETERLESS_ACTIVATIONS[name]


def scale_pixels(pixels):
    """Map an array of pixels in [0, 255] to a tensor in [-1, 1]."""
    return (torch.tensor(pixels) / 255 - 0.5) / 0.5


def train_reference(network, data, params, seed, batch_sizes=None):
    """Train `network` in place with `torch.optim.AdamW`, and return each epoch's mean loss."""
    inputs = scale_pixels(data.x_train).view(-1, 1, 28, 28)
    labels = torch.tensor(data.y_train)
    optimizer = torch.optim.AdamW(network.parameters(), params.lr, weight_decay=params.weight_decay)
    order_rng = create_rng(seed, "batch order")
    batch_sizes = batch_sizes or params.batch_size
    step_count = params.epochs * len(labels.split(batch_sizes))

    def compute_lr_factor(step_index):
        progress = (step_index + 1) / step_count
        cosine_factor = min(20 * progress, 1) * (0.55 + 0.45 * math.cos(math.pi * progress))
        return cosine_factor if params.schedule == "cosine" else 1

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_lr_factor)
    curve = []
    for _ in range(params.epochs):
        curve.append(0)
        for rows in torch.tensor(order_rng.permutation(len(labels))).split(batch_sizes):
            loss = F.cross_entropy(network(inputs[rows]), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            curve[-1] += loss.item() * len(rows) / len(labels)
    return curve


@torch.no_grad()
def score_reference(network, data, intervene):
    """Return the reference MLP's test accuracy, in percent, and its loss under `intervene`."""
    logits = network(scale_pixels(data.x_test), intervene)
    labels = torch.tensor(data.y_test)
    correct_count = (logits.argmax(1) == labels).sum().item()
    return 100 * correct_count / len(labels), F.cross_entropy(logits, labels).item()
