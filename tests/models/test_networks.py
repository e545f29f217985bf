"""The built-in architectures, and the initialization of networks with plug-ins."""

import pytest
import torch
from torch import nn

from actstress.models.blueprint import Blueprint
from actstress.models.build import build_network, iter_initial_weights
from actstress.models.params import ModelParams
from actstress.models.stacked import StackedMLP


def create_network(activation="gelu", input_shape=(1, 28, 28), seed=0, **model_params):
    blueprint = Blueprint(activation, ModelParams(**model_params), input_shape, 5)
    return build_network(blueprint, *iter_initial_weights(blueprint, [seed]))


@pytest.mark.parametrize(
    "activation", ["tanh", "dyt", "prelu", "swiglu", "tests.example_plugins.RandomGain"]
)
def test_stacked_mlp_matches_per_seed_networks(activation):
    blueprint = Blueprint(activation, ModelParams(depth=3, residual=True), (6,), 5)
    networks = [
        build_network(blueprint, weights) for weights in iter_initial_weights(blueprint, range(3))
    ]
    for network in networks:
        for parameter in network.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
    seed_weights = [
        {name: tensor.numpy() for name, tensor in network.state_dict().items()}
        for network in networks
    ]
    inputs = torch.randn(9, 6)
    with torch.no_grad():
        actual = StackedMLP(blueprint, seed_weights)(inputs.T).mT
        expected = torch.stack([network(inputs) for network in networks])
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("kind", ["cnn", "vit"])
@pytest.mark.parametrize(
    ("image_shape", "norm"), [((1, 28, 28), "layer"), ((3, 13, 30), "rms"), ((2, 3, 2), "none")]
)
def test_image_network_uses_every_pixel_of_any_shape(kind, image_shape, norm):
    network = create_network("swiglu", image_shape, kind=kind, norm=norm, depth=3, residual=True)
    images = torch.randn(2, *image_shape, requires_grad=True)
    logits = network(images)
    assert logits.shape == (2, 5)
    (gradients,) = torch.autograd.grad(logits[0].sum(), images)
    assert (gradients[0] != 0).all()
    assert (gradients[1] == 0).all()


def test_vit_embeds_square_patches():
    network = create_network(kind="vit", input_shape=(2, 8, 8))
    embed_inputs = []
    network.embed.register_forward_pre_hook(lambda _, args: embed_inputs.append(args[0]))
    image = torch.randn(1, 2, 8, 8)
    network(image)
    assert embed_inputs[0].equal(nn.functional.unfold(image, 2, stride=2).mT)


@torch.no_grad()
def test_vit_matches_torch_encoder_layer():
    vit = create_network(kind="vit", input_shape=(1, 4, 4), width=8, heads=2)
    (block,) = vit.blocks
    image = torch.randn(1, 1, 4, 4)
    layer = nn.TransformerEncoderLayer(8, 2, 32, 0, "gelu", batch_first=True, norm_first=True)
    layer.linear1 = block.up
    layer.linear2 = block.down
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = block.attention.qkv.parameters()
    layer.self_attn.out_proj = block.attention.mix
    expected = layer(vit.embed(image.view(1, 16, 1)) + vit.position)
    block_outputs = []
    block.residual.register_forward_hook(lambda _, __, output: block_outputs.append(output))
    torch.testing.assert_close(vit(image), vit.head(vit.norm(expected).mean(1)))
    torch.testing.assert_close(block_outputs[0], expected)


def test_induction_attention_has_rotary_and_shifted_key_heads():
    network = create_network(kind="induction_gpt", input_shape=(6,), width=8, heads=2)
    attention = network.blocks[0].attention
    query, key, value = torch.randn(3, 1, 2, 6, 4)
    rotations = torch.polar(torch.ones(()), torch.arange(6)[:, None] * torch.tensor([1, 0.01]))
    rotated_query, rotated_key = (
        torch.complex(x[0, 0, :, :2], x[0, 0, :, 2:]) * rotations for x in (query, key)
    )
    rotary_logits = (rotated_query @ rotated_key.conj().T).real
    shifted_key = torch.cat([torch.zeros(1, 4), key[0, 1, :-1]])
    logits = torch.stack([rotary_logits, query[0, 1] @ shifted_key.T])
    probabilities = (logits / 2 + nn.Transformer.generate_square_subsequent_mask(6)).softmax(-1)
    actual = attention.compute_attention(query, key, value)
    torch.testing.assert_close(actual, probabilities @ value)


def test_resnet_20_has_published_weight_count():
    blueprint = Blueprint(
        "relu", ModelParams(kind="resnet", depth=3, width=16, norm="batch"), (3, 32, 32), 10
    )
    network = build_network(blueprint, *iter_initial_weights(blueprint, [0]))
    assert sum(weight.numel() for weight in network.parameters()) == 269_722  # "0.27M"


def test_resnet_hybrid_changes_only_last_activation():
    network = create_network("relu-tanh", kind="resnet")
    types = [
        type(module) for name, module in network.named_modules() if name.endswith(".activation")
    ]
    assert types == [nn.ReLU] * 6 + [nn.Tanh]


def test_gpt_has_equally_many_matrix_weights_with_swiglu():
    networks = [create_network(name, (8,), kind="gpt", width=48) for name in ("gelu", "swiglu")]
    gelu_count, swiglu_count = (
        sum(weight.numel() for weight in network.parameters() if weight.dim() > 1)
        for network in networks
    )
    assert swiglu_count == gelu_count


@pytest.mark.parametrize("kind", ["gpt", "induction_gpt"])
def test_gpt_is_causal_and_shares_block_class_with_vit(kind):
    gpt = create_network(kind=kind, input_shape=(10,))
    tokens = torch.arange(10)[None] % 5
    torch.testing.assert_close(gpt(tokens)[:, :4], gpt(tokens[:, :4]))
    assert type(gpt.blocks[0]) is type(create_network(kind="vit").blocks[0])


@pytest.mark.parametrize(
    ("norm", "torch_norm"), [("layer", nn.functional.layer_norm), ("rms", nn.functional.rms_norm)]
)
def test_cnn_normalizes_channels_and_pixels_jointly(norm, torch_norm):
    value = torch.randn(2, 10, 3, 3) + 1
    actual = create_network(kind="cnn", norm=norm).blocks[0].norm(value)
    torch.testing.assert_close(actual, torch_norm(value, (10, 3, 3), eps=1e-5))


def test_plugin_builder_keeps_initial_weights_unless_init_is_set():
    kind = "tests.example_plugins.RecurrentNetwork"
    assert not create_network(kind=kind).attention.out_proj.bias.any()  # torch initializes it to 0
    assert create_network(kind=kind).head.bias.all()
    assert not create_network(kind=kind, init="he").head.bias.any()


@pytest.mark.parametrize("kind", ["mlp", "cnn", "vit", "plugins.networks.post_norm_mlp"])
def test_random_activation_weights_do_not_change_other_layers(kind):
    expected = create_network(kind=kind, depth=2, seed=3).state_dict()
    other_seed_weights = create_network(kind=kind, depth=2, seed=4).state_dict()
    actual = create_network(
        "tests.example_plugins.RandomGain", kind=kind, depth=2, seed=3
    ).state_dict()
    for name, weight in expected.items():
        assert actual[name].equal(weight)
        if weight.dim() > 1:
            assert not other_seed_weights[name].equal(weight)


@pytest.mark.parametrize("kind", ["mlp", "cnn", "vit"])
def test_layers_inside_activation_keep_their_initialization(kind):
    weights = create_network("tests.example_plugins.PairwiseLinear", kind=kind).state_dict()
    (name,) = (name for name in weights if name.endswith("mix.weight") and "activation" in name)
    assert weights[name].equal(torch.eye(2))
