"""Tests of `actstress llm --loops`: its measurements, hypothesis tests and report."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy
from typer.testing import CliRunner

from actstress.cli import app
from actstress.injection.hooks import ValueSite
from actstress.language import command, loading
from actstress.language.generation import Decoding
from actstress.language.loading import enable_onednn, load_model, wrap_language_model
from actstress.language.loops import measure
from actstress.language.loops.params import LoopParams
from actstress.language.loops.report import write_loop_report
from actstress.language.loops.scores import LoopScores, run_link_tests
from actstress.support import torch_internals
from actstress.support.errors import UserError
from tests.language.test_llm import BASE_CONFIG, VOCABULARY, build_model, save_model
from tests.synthetic import capture_figures
from tests.tex import assert_latex_compiles, needs_tex

CPU = torch.device("cpu")
TEXT = " ".join(np.random.default_rng(0).choice(VOCABULARY, 3000))
PARAMS = LoopParams(prompts=10, spikes=[0.9], caps=[90], penalties=[1.5])


def initialize_large_weights(model):
    """Redraw the weight matrices with a large SD, so that predictions depend on the context."""
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.data.normal_(std=0.5)


def build_context_sensitive_model(model_type):
    model = build_model(model_type)
    initialize_large_weights(model)
    model.generation_config.eos_token_id = 2
    return model


def measure_loops(model_directory, text=TEXT):
    return measure.measure_loops(model_directory, text, "text", PARAMS, CPU)


def synthesize_scores(
    scores,
    greedy_repetition=80,
    gain_per_copy=3,
    share_ratio=1.0,
    spike_points=0,
    cap_ratio=1.0,
    cap_loss=0.05,
):
    """Replace the values in `scores` with known effects and a little noise.

    Args:
        scores: The `LoopScores` that provide the rows.
        greedy_repetition: The repetition of greedy text, in percent.
        gain_per_copy: The points of probability that each copy of a phrase adds.
        share_ratio: The top unit's share on random tokens, relative to ordinary text.
        spike_points: The points of repetition that a spike in the last layer adds.
        cap_ratio: The factor by which the soft cap scales repetition.
        cap_loss: The loss that the soft cap adds, in nats.
    """
    texts = scores.texts.copy()
    chances = scores.chances.copy()
    shares = scores.shares.copy()
    repetition_by_decoding = {"real text": 2, "nucleus": 3, "greedy": greedy_repetition}
    texts["repetition"] = texts["decoding"].map(repetition_by_decoding)
    texts["repetition"] += spike_points * texts.eval("change == 'spike' and layers == 'last layer'")
    texts["repetition"] *= texts["change"].map({"soft cap": cap_ratio, "penalty": 0.1}).fillna(1)
    texts["loss"] = 3 + cap_loss * (texts["change"] == "soft cap")
    chances["value"] = (60 + gain_per_copy * chances["copies"]).where(chances["copies"] > 0, 5)
    shares["value"] = np.where(shares["tokens"] == "random", 10.0 * share_ratio, 10)
    for table, column in ((texts, "repetition"), (chances, "value"), (shares, "value")):
        table[column] += np.random.default_rng(0).normal(0, 0.2, len(table))
    return scores._replace(texts=texts, chances=chances, shares=shares)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "my_model"
    return save_model(directory, model=build_context_sensitive_model("gpt2"))


@pytest.fixture(scope="module")
def scores(model_directory):
    """The scores of 10 prompts, measured in two batches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "BATCH_SIZE", 6)
        return measure_loops(model_directory)


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "opt", "bloom"])
@pytest.mark.parametrize("penalty", [1.0, 1.5])
def test_greedy_generation_matches_transformers(model_type, penalty):
    model = build_context_sensitive_model(model_type)
    prompts = torch.randint(3, 8, (4, 3))
    expected = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        repetition_penalty=penalty,
        min_new_tokens=12,
        max_new_tokens=12,
    )
    enable_onednn(model)
    decoding = Decoding(repetition_penalty=penalty)
    actual = wrap_language_model(model).generate(prompts, decoding, torch.zeros(4, 12))
    assert actual.equal(expected[:, 3:])


@torch.no_grad()
def test_measure_loops_matches_plain_forward_hooks(model_directory, scores):
    model, tokenizer = load_model(model_directory, CPU)
    calibration_windows, windows = measure._split_windows(TEXT, "text", model, tokenizer, 10)
    assert len(torch.cat([calibration_windows, windows]).unique(dim=0)) == 18
    layers = [block.mlp.act for block in model.transformer.h]
    activations = []
    for layer in layers:
        layer.register_forward_hook(lambda _, __, value: activations.append(value))
    model(calibration_windows)
    limits = [value[:, 1:].abs().quantile(0.9) for value in activations]

    model(windows)
    energy = activations[-1][:, 50:].square()
    expected_shares = (100 * energy.amax(2) / energy.sum(2)).mean(1)
    actual_shares = scores.shares.query("tokens == 'ordinary' and layer == 1")["value"]
    assert actual_shares.tolist() == pytest.approx(expected_shares.tolist(), rel=1e-4)

    for layer, limit in zip(layers, limits, strict=True):

        def apply_soft_cap(_, __, value, limit=limit):
            return torch.cat([value[:, :1], limit * (value[:, 1:] / limit).tanh()], 1)

        layer.register_forward_hook(apply_soft_cap)
    expected_loss = cross_entropy(model(windows).logits[:, 49:-1].mT, windows[:, 50:])
    loss_by_change = scores.texts.groupby("change")["loss"].mean()
    assert loss_by_change["soft cap"] == pytest.approx(expected_loss.item(), abs=0.002)
    assert abs(loss_by_change["soft cap"] - loss_by_change["none"]) > 0.02
    assert scores.texts.groupby("change")["share"].mean().idxmax() == "spike"
    assert set(scores.texts["example"]) == set(range(10))


def test_spike_variant_preserves_non_dominant_units():
    evaluator = measure.BatchEvaluator(None, {}, torch.zeros(3, 150), 0)
    variant = measure.Variant("spike", "", 0.9, ())
    value = torch.ones(3, 2, 11)
    for _, hook in evaluator._create_hooks(variant, [ValueSite("", None)]):
        value = hook(value)
    assert value.sort().values[0, 0].tolist() == pytest.approx([1] * 10 + [90**0.5])


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        ({}, ["supported"] + ["contradicted"] * 3),
        ({"share_ratio": 1.4, "spike_points": 15, "cap_ratio": 0.7}, ["supported"] * 4),
        (
            {"share_ratio": 1.1, "spike_points": 5, "cap_ratio": 0.9},
            ["supported"] + ["contradicted"] * 3,
        ),
        (
            {"share_ratio": 1.2, "spike_points": 10, "cap_ratio": 0.8},
            ["supported"] + ["inconclusive"] * 3,
        ),
        ({"cap_ratio": 0.1, "cap_loss": 0.2}, ["supported"] + ["contradicted"] * 3),
        ({"gain_per_copy": 0.5}, ["mixed"] + ["contradicted"] * 3),
        (
            {"greedy_repetition": 9, "cap_ratio": 0.1},
            ["mixed", "contradicted", "contradicted", "not tested"],
        ),
    ],
)
def test_link_verdicts_follow_effect_thresholds(scores, effects, expected):
    verdicts = run_link_tests(synthesize_scores(scores, **effects)).compute_verdicts()
    assert list(verdicts.values()) == expected


def test_repetition_intervals_are_clipped_at_zero(scores, tmp_path, monkeypatch):
    capture_figures(monkeypatch)
    texts = scores.texts.assign(repetition=50.0 * (scores.texts["example"] == 0))
    report = write_loop_report(tmp_path, {"a": scores._replace(texts=texts)}, PARAMS, "text")
    assert (report.repetition["ci_low"] == 0).all()


@needs_tex
def test_report_from_saved_scores_has_expected_values_and_valid_latex(
    scores, tmp_path, monkeypatch
):
    capture_figures(monkeypatch)
    synthesize_scores(scores, cap_ratio=0.5).write_tables(tmp_path / "a")
    scores_by_model = {
        "a": LoopScores.from_directory(tmp_path / "a"),
        "b": synthesize_scores(scores, cap_ratio=0.75),
    }
    write_loop_report(tmp_path / "out", scores_by_model, PARAMS, "text")
    page = (tmp_path / "out/README.md").read_text()
    assert re.search(r"greedy, soft cap at 90% \| −50.0 \[.*?\] ✓, ×1.05 \| −25.0", page)
    repetition = pd.read_csv(tmp_path / "out/tables/repetition.csv")
    ratios = repetition.groupby("change")["perplexity"].mean()
    assert ratios[["none", "soft cap"]].tolist() == pytest.approx([1, np.exp(0.05)], rel=1e-3)
    assert_latex_compiles(
        [path.read_text() for path in tmp_path.glob("out/tables/*.tex")], tmp_path
    )


def test_loops_command_writes_report_and_rejects_conflicts(model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text_path = tmp_path / "my *text*"
    text_path.write_text(TEXT)
    (tmp_path / "=1+1").symlink_to(model_directory)  # a name that CSV output must escape
    result = CliRunner().invoke(app, ["llm", "=1+1", "--text", text_path.name, "--loops"])
    model_csv = (tmp_path / "loops-report/scores/model.csv").read_text()
    assert model_csv.startswith("name,revision,layers,weights\n'=1+1,,")
    assert "Link 4: bounding them prevents loops" in result.stdout
    page = (tmp_path / "loops-report/README.md").read_text()
    assert r"continues 12 prompts of 50 tokens from my \*text\*" in page
    assert "| Link | my_model |" in page
    with pytest.raises(UserError, match="another command's results"):
        command.audit_language_model(
            model_directory, text_path, tmp_path / "loops-report", 64, 2, "cpu"
        )
    arguments = ["llm", model_directory, "--text", text_path.name]
    for options in (["--loops", "--masks", "2"], ["--prompts", "8"]):
        result = CliRunner().invoke(app, [*arguments, *options])
        assert "--prompts goes with --loops" in str(result.exception)


def test_measure_loops_rejects_short_text_or_context(model_directory, tmp_path):
    with pytest.raises(UserError, match="has 1,000 tokens; expected at least 2,400"):
        measure_loops(model_directory, TEXT[:2000])
    model = build_model("llama")
    model.config.max_position_embeddings = 128
    with pytest.raises(UserError, match="context length is 128 tokens"):
        measure_loops(save_model(tmp_path, model=model))


def test_measure_loops_rejects_model_without_cache_or_with_nan_logits(tmp_path):
    config = transformers.OpenAIGPTConfig(vocab_size=8, n_embd=16, n_layer=1, n_head=2)
    model = transformers.OpenAIGPTLMHeadModel(config)
    with pytest.raises(UserError, match="returns no key-value cache"):
        measure_loops(save_model(tmp_path, model=model))
    model.lm_head.weight.data[:] = np.nan
    with pytest.raises(UserError, match="returned NaN logits"):
        measure_loops(save_model(tmp_path, model=model))


def test_measure_loops_rejects_model_with_inaccurate_cache(tmp_path):
    """A Mamba layer resets its state when it decodes several tokens after a cached prefix."""
    config = transformers.JambaConfig(
        **BASE_CONFIG,
        intermediate_size=24,
        num_key_value_heads=2,
        mamba_d_state=4,
        num_experts=1,
        num_experts_per_tok=1,
        attn_layer_period=2,
        attn_layer_offset=1,
        use_mamba_kernels=False,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    initialize_large_weights(model)
    with pytest.raises(UserError, match="cache changes its log-probabilities by up to"):
        measure_loops(save_model(tmp_path, model=model))


def test_use_onednn_without_operator_leaves_model_unchanged(monkeypatch):
    def raise_missing_operator(*arguments):
        raise AttributeError("no such operator")

    monkeypatch.setattr(torch_internals, "apply_onednn_linear", raise_missing_operator)
    monkeypatch.setattr(loading, "has_onednn_linear", torch_internals.has_onednn_linear.__wrapped__)
    model = build_context_sensitive_model("gpt2")
    enable_onednn(model)
    assert not any("forward" in vars(layer) for layer in model.modules())
