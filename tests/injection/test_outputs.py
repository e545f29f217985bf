"""How `stress` finds the logits in a model's outputs, and the labels that they are scored on."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import actstress
from actstress.support.errors import UserError

TINY_CONFIG = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": 20,
}


class Classifier(nn.Module):
    """Two linear layers, which return `postprocess(hidden, logits)`."""

    def __init__(self, postprocess=lambda hidden, logits: logits, class_count=4):
        super().__init__()
        self.body = nn.Linear(5, 8)
        self.head = nn.Linear(8, class_count)
        self.postprocess = postprocess

    def forward(self, x, shift=0):
        hidden = self.body(x + shift)
        return self.postprocess(hidden, self.head(hidden))


@pytest.fixture
def data():
    return [(torch.randn(30, 5), torch.randint(4, (30,)))]


def compute_scores(model, data, site="body", **options):
    """Return [passes, (accuracy, loss)]: clean, then under two noise masks."""
    scores = actstress.stress(model, data, site, {"noise": [0, 1]}, masks=2, **options)
    return scores[["accuracy", "loss"]].to_numpy()


@pytest.mark.parametrize(
    ("postprocess", "output"),
    [
        (lambda hidden, logits: (hidden, logits), 1),
        (lambda hidden, logits: {"features": hidden, "scores": logits}, "scores"),
        (lambda hidden, logits: [[hidden, logits]], lambda outputs: outputs[0][1]),
    ],
)
def test_ambiguous_outputs_require_output_argument(postprocess, output, data):
    model = Classifier()
    expected = compute_scores(model, data)
    model.postprocess = postprocess
    with pytest.raises(UserError, match="pass the index or key of the logits as `output`"):
        compute_scores(model, data)
    assert compute_scores(model, data, output=output) == pytest.approx(expected)


@pytest.mark.parametrize(
    "postprocess",
    [
        lambda hidden, logits: logits.softmax(1),
        lambda hidden, logits: logits.log_softmax(1),
        lambda hidden, logits: logits.sigmoid(),
        lambda hidden, logits: {"features": hidden, "logits": logits},
        lambda hidden, logits: (logits.sum(), logits),
        lambda hidden, logits: F.pad(logits, (0, 1), value=-torch.inf),
    ],
)
def test_equivalent_output_format_matches_logit_scores(postprocess, data):
    model = Classifier()
    expected = compute_scores(model, data)
    model.postprocess = postprocess
    assert compute_scores(model, data) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "postprocess",
    [
        lambda _, logits: logits,
        lambda _, logits: logits[:, 0],
        lambda _, logits: logits.sigmoid().squeeze(1),
    ],
)
@pytest.mark.parametrize("has_column_targets", [False, True])
def test_single_logit_is_scored_as_binary_classification(postprocess, has_column_targets):
    model = Classifier(class_count=1)
    inputs = torch.randn(30, 5) / 9
    labels = torch.randint(2, (30,))
    model.head.bias.data += 0.5 - model(inputs).mean().item()  # logits in [0, 1] are ambiguous
    logits = model(inputs)[:, 0]
    model.postprocess = postprocess
    targets = labels[:, None].float() if has_column_targets else labels
    accuracy, loss = compute_scores(model, [(inputs, targets)])[0]
    assert accuracy == pytest.approx(100 * labels.float().mean().item())
    assert loss == pytest.approx(F.binary_cross_entropy_with_logits(logits, labels.float()).item())


def test_unlabelled_data_is_scored_against_clean_prediction():
    model = Classifier()
    inputs = torch.randn(30, 5)
    expected = compute_scores(model, [(inputs, model(inputs).argmax(1))])
    assert expected[0, 0] == 100 > expected[1:, 0].max()
    loader = DataLoader(TensorDataset(inputs), batch_size=7)
    for data in ([inputs], [(inputs, None)], [{"x": inputs}], loader):
        assert compute_scores(model, data) == pytest.approx(expected)


def test_input_list_is_unpacked_unless_model_takes_list(data):
    class Detector(Classifier):
        def forward(self, images, targets=None):
            assert targets is None
            return super().forward(torch.stack([image.mean((0, 1)) for image in images]))

    inputs, labels = data[0]
    model = Classifier()
    examples = [((row, torch.ones(5)), label) for row, label in zip(inputs, labels, strict=True)]
    actual = compute_scores(model, DataLoader(examples, batch_size=30))
    assert actual == pytest.approx(compute_scores(model, [(inputs + 1, labels)]))
    for image_count in (1, 2, 3):
        images = [torch.rand(3, 2 + index, 5) for index in range(image_count)]
        assert compute_scores(Detector(), [(images, None)])[0, 0] == 100


@pytest.mark.parametrize(
    ("class_name", "site", "create_labels"),
    [
        ("BertForSequenceClassification", "*.intermediate", lambda tokens: tokens[:, 0] % 2),
        ("BertForTokenClassification", "*.intermediate", lambda tokens: tokens % 2),
        ("BertForMaskedLM", "*.intermediate", lambda tokens: tokens),
        ("T5ForConditionalGeneration", "decoder.*.act", lambda tokens: tokens),
        ("LlamaForCausalLM", "*.act_fn", lambda tokens: tokens),
    ],
)
def test_transformers_batch_matches_model_loss(class_name, site, create_labels):
    model_class = getattr(transformers, class_name)
    config = model_class.config_class(**TINY_CONFIG, decoder_start_token_id=0, num_decoder_layers=1)
    model = model_class(config).eval()
    tokens = torch.randint(3, 20, (3, 7))
    batch = {"input_ids": tokens, "attention_mask": tokens.ne(0), "labels": create_labels(tokens)}
    actual = compute_scores(model, [transformers.BatchEncoding(batch)], site)[0, 1]
    assert actual == pytest.approx(model(**batch).loss.item())


def test_stress_rejects_hidden_states_as_logits_and_bidirectional_model_as_causal():
    config = transformers.BertConfig(**TINY_CONFIG)
    tokens = torch.randint(20, (3, 7))
    with pytest.raises(UserError, match="holds no logits"):
        compute_scores(transformers.BertModel(config), [tokens], "encoder")
    masked_model = transformers.BertForMaskedLM(config)
    with pytest.raises(UserError, match="reads later tokens"):
        compute_scores(masked_model, [(tokens, tokens)], "cls", metric="next_token")


@pytest.mark.parametrize(("class_count", "is_labelled"), [(4, True), (4, False), (1, True)])
def test_squeezed_output_of_size_one_batch_counts_as_one_example(class_count, is_labelled):
    model = Classifier(class_count=class_count)
    data = [
        (inputs, torch.ones(len(inputs)).long() if is_labelled else None)
        for inputs in torch.randn(7, 5).split(3)
    ]
    expected = actstress.stress(model, data, "body", {"spike": [0.9]})
    model.postprocess = lambda hidden, logits: logits.squeeze()
    assert actstress.stress(model, data, "body", {"spike": [0.9]}).equals(expected)


@pytest.mark.parametrize("last_layer", [nn.Identity(), nn.Flatten(0)], ids=["column", "vector"])
def test_unlabelled_single_output_requires_metric_unless_probability(last_layer):
    model = nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 1), last_layer)
    data = [torch.randn(9, 5)]
    with pytest.raises(UserError, match="for a regression, pass a function as `metric`"):
        actstress.stress(model, data, "0")
    assert actstress.stress(model, data, "0", metric="classification")["accuracy"][0] == 100
    assert actstress.stress(model.append(nn.Sigmoid()), data, "0")["accuracy"][0] == 100


@pytest.mark.parametrize(
    "to_probability",
    [
        lambda logits: (logits.sigmoid() + (2 * logits).sigmoid()) / 2,
        lambda logits: 1 / (1 + (-logits).exp()),
        lambda logits: F.hardsigmoid(logits),
        lambda logits: F.pad(logits, (1, 0)).softmax(1)[:, 1:].clone(),
    ],
    ids=["mean of sigmoids", "sigmoid formula", "hardsigmoid", "softmax column"],
)
def test_postprocessed_probability_matches_binary_cross_entropy(to_probability):
    model = Classifier(lambda _, logits: to_probability(logits), class_count=1)
    inputs = torch.randn(50, 5)
    model.head.bias.data -= model.head(model.body(inputs)).mean().item()
    labels = torch.randint(2, (50,))
    probabilities = model(inputs)[:, 0]
    accuracy, loss = compute_scores(model, [(inputs, labels)])[0]
    assert accuracy == pytest.approx(100 * ((probabilities > 0.5) == labels).float().mean().item())
    assert loss == pytest.approx(F.binary_cross_entropy(probabilities, labels.float()).item())


@pytest.mark.parametrize(
    "transform", [lambda logits: 100 * logits.sigmoid(), F.logsigmoid, F.softplus]
)
def test_single_output_of_one_sign_is_rejected(transform):
    model = Classifier(lambda _, logits: transform(logits), class_count=1)
    with pytest.raises(UserError, match="expected a logit of either sign"):
        compute_scores(model, [(torch.randn(30, 5), torch.randint(2, (30,)))])


def test_probabilities_that_become_logits_in_later_batch_are_rejected(data):
    model = Classifier(lambda _, logits: logits.softmax(1) if len(logits) == 30 else logits)
    with pytest.raises(UserError, match="softmax probabilities on the first batch"):
        compute_scores(model, [*data, (torch.randn(9, 5), torch.randint(4, (9,)))])


@pytest.mark.parametrize("architecture", ["Bart", "T5"])
@pytest.mark.parametrize("label_length", [5, 7, 20])  # 7 is the source length, 20 the class count
@pytest.mark.parametrize("input_format", ["tensor", "tuple", "mapping"])
def test_encoder_decoder_pair_matches_model_loss(architecture, label_length, input_format):
    model_class = getattr(transformers, f"{architecture}ForConditionalGeneration")
    config = model_class.config_class(
        **TINY_CONFIG,
        decoder_layers=1,
        decoder_attention_heads=2,
        num_decoder_layers=1,
        decoder_start_token_id=0,
    )
    model = model_class(config).eval()
    source = torch.randint(3, 20, (3, 7))
    labels = torch.randint(3, 20, (3, label_length))
    labels[0, 3:] = -100
    inputs = {"tensor": source, "tuple": (source, source.ne(0)), "mapping": {"input_ids": source}}
    actual = compute_scores(model, [(inputs[input_format], labels)], "lm_head:input")[0, 1]
    assert actual == pytest.approx(model(source, labels=labels).loss.item(), rel=1e-5)


def test_class_axis_persists_when_sequence_length_equals_class_count():
    data = [(torch.randn(3, length, 5), torch.randint(4, (3, length))) for length in (6, 4)]
    model = Classifier()
    logits = torch.cat([model(inputs).flatten(0, 1) for inputs, _ in data])
    expected = F.cross_entropy(logits, torch.cat([labels.flatten() for _, labels in data]))
    assert compute_scores(model, data)[0, 1] == pytest.approx(expected.item())


def test_weighted_mean_of_probabilities_is_scored_as_probability():
    weighted_mean = nn.Linear(2, 1, bias=False).requires_grad_(False)
    weighted_mean.weight.copy_(torch.tensor([[0.3, 0.7]]))
    model = nn.Sequential(nn.Linear(5, 8), nn.Linear(8, 2), nn.Sigmoid(), weighted_mean)
    inputs = torch.randn(50, 5)
    labels = (model(inputs)[:, 0] > 0.5).long()
    assert 0 < labels.sum() < 50
    assert compute_scores(model, [(inputs, labels)], "0")[0, 0] == 100


@pytest.mark.parametrize(
    "add_error",
    [
        lambda probabilities: probabilities.bfloat16().float(),
        lambda probabilities: probabilities + 1e-3,
    ],
)
def test_inexact_distribution_matches_logit_scores(add_error, data):
    model = Classifier()
    expected = compute_scores(model, data)
    model.postprocess = lambda _, logits: add_error(logits.softmax(1))
    assert compute_scores(model, data)[0] == pytest.approx(expected[0], rel=2e-3)


def test_wrapped_encoder_decoder_requires_labels_in_inputs():
    class BartWrapper(nn.Module):
        def __init__(self):
            super().__init__()
            config = transformers.BartConfig(
                **TINY_CONFIG, decoder_layers=1, decoder_attention_heads=2
            )
            self.bart = transformers.BartForConditionalGeneration(config)

        def forward(self, **inputs):
            return self.bart(**inputs)

    model = BartWrapper().eval()
    source, labels = torch.randint(3, 20, (2, 3, 7))
    inputs = {"input_ids": source, "attention_mask": (torch.arange(7) < 5).expand(3, 7)}
    with pytest.raises(UserError, match="its decoder would not read the labels"):
        compute_scores(model, [(inputs, labels)], "bart.lm_head:input")
    actual = compute_scores(model, [(inputs | {"labels": labels}, labels)], "bart.lm_head:input")
    assert actual[0, 1] == pytest.approx(model(**inputs, labels=labels).loss.item())
