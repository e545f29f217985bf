"""Tests of the audit in `actstress llm`, on tiny randomly initialised Transformers models."""

from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from actstress.auditing.quantization_report import get_format_name
from actstress.cli import app
from actstress.language import command
from actstress.language.feed_forward import find_feed_forward_sites
from actstress.language.loading import create_audit_windows, load_model
from actstress.support.errors import UserError

VOCABULARY = list("abcdefgh")
BASE_CONFIG = {"vocab_size": 8, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
CONFIG_BY_MODEL_TYPE = {
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    # Its attention is wider than `hidden_size`, and its feed-forward layers are narrower.
    "llama": {"intermediate_size": 8, "head_dim": 32},
    "opt": {"ffn_dim": 16, "word_embed_proj_dim": 16},
    "bloom": {},
    "gemma3n_text": {
        "intermediate_size": 24,
        "num_key_value_heads": 2,
        "vocab_size_per_layer_input": 8,
        "hidden_size_per_layer_input": 4,
        "num_kv_shared_layers": 0,
    },
    "mamba": {},
    "bert": {"intermediate_size": 24, "initializer_range": 0.5},
}


def build_model(model_type):
    torch.manual_seed(0)
    options = BASE_CONFIG | CONFIG_BY_MODEL_TYPE[model_type]
    config = transformers.AutoConfig.for_model(model_type, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def save_model(directory, model_type="gpt2", model=None, added_tokens=()):
    """Save `model`, or a new one of `model_type`, with a tokenizer. Return `directory` as a str."""
    (model or build_model(model_type)).save_pretrained(directory)
    token_ids = {word: index for index, word in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.WordLevel(token_ids, "a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_tokens(list(added_tokens))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)
    return str(directory)


def run_audit(model_name, text_path):
    """Audit into the directory `out` beside `text_path`, and return the summary."""
    return command.audit_language_model(
        model_name, text_path, text_path.parent / "out", token_count=64, draw_count=2, device="cpu"
    )


@pytest.fixture
def text_path(tmp_path):
    """A text file with a byte order mark, and with Markdown characters in its name."""
    path = tmp_path / "my_*text*.txt"
    words = [VOCABULARY[index**2 % 7] for index in range(5000)]
    path.write_text(" ".join(words), encoding="utf-8-sig")
    return path


@pytest.mark.parametrize(
    ("model_type", "expected"),
    [
        ("gpt2", "transformer.h.1.mlp.c_proj:input"),
        ("llama", "model.layers.1.mlp.down_proj:input"),
        ("opt", "model.decoder.layers.1.fc2:input"),
        ("bloom", "transformer.h.1.mlp.dense_4h_to_h:input"),
        ("gemma3n_text", "model.layers.1.mlp.down_proj:input"),
    ],
)
def test_find_feed_forward_sites_returns_down_projection_inputs(model_type, expected):
    sites_by_category = find_feed_forward_sites(build_model(model_type), torch.arange(8)[None])
    assert sites_by_category["feed_forward"][1:] == [expected]


@pytest.mark.parametrize("activation", ["relu6", "prelu", "relu2"])
def test_find_feed_forward_sites_recognizes_uncommon_activation(activation):
    config = transformers.LlamaConfig(**BASE_CONFIG, intermediate_size=32, hidden_act=activation)
    model = transformers.LlamaForCausalLM(config).eval()
    sites_by_category = find_feed_forward_sites(model, torch.arange(8)[None])
    assert sites_by_category["feed_forward"][1:] == ["model.layers.1.mlp.down_proj:input"]


def test_find_feed_forward_sites_rejects_model_without_feed_forward_layers():
    with pytest.raises(UserError, match="no dense feed-forward"):
        find_feed_forward_sites(build_model("mamba"), torch.arange(8)[None])


def test_audit_reports_clean_loss_and_separate_first_token_magnitude(text_path, tmp_path):
    model = build_model("gpt2")
    model.transformer.wpe.weight.data[0, 3] = 900
    model.transformer.wpe.weight.data[5, 11] = 70
    model_directory = save_model(tmp_path / "model", model=model)
    summary = run_audit(model_directory, text_path)
    assert "too few examples" in summary
    page = (tmp_path / "out/README.md").read_text()
    assert summary.partition("\n")[0] in page
    assert r"my\_\*text\*.txt" in page
    peak = pd.read_csv(tmp_path / "out/tables/large.csv").query("place == 'residual'").iloc[0]
    assert peak[["unit", "position"]].tolist() == [11, 5]
    assert peak[["largest", "first_token"]].tolist() == pytest.approx([70, 900], abs=0.5)
    model, tokenizer = load_model(model_directory, torch.device("cpu"))
    windows = create_audit_windows(command.read_text(text_path), text_path, model, tokenizer, 64)
    assert windows.shape == (64, 16)
    assert peak["token"] in {repr(VOCABULARY[token]) for token in windows[:, 5]}
    assert f"clean loss is {model(windows, labels=windows).loss:.3f} nats" in page
    layers = pd.read_csv(tmp_path / "out/tables/layers.csv")
    site_counts = layers.groupby(["distortion", "kind"])["site"].nunique()
    assert site_counts["quantize"].to_dict() == {"activations": 8, "weights": 8}
    assert site_counts["jitter"].to_dict() == {"activations": 2}


@pytest.mark.parametrize(("scheme", "row_count"), [("mx", 8), ("group", 9)])
def test_llm_command_leads_with_common_formats_by_loss(scheme, row_count, text_path, tmp_path):
    output_directory = tmp_path / "out"
    arguments = ["llm", save_model(tmp_path / "model"), "--text", str(text_path), "--tokens", "32"]
    arguments += ["--masks", "2", "--out", str(output_directory), "--scheme", scheme]
    app([*arguments, "--device", "cpu"], standalone_mode=False)
    formats = pd.read_csv(output_directory / "tables/formats.csv").query("is_complete")
    assert set(formats.query("kind != 'both'")["scheme"]) == {"group"}
    expected = [get_format_name(row) for row in formats.sort_values("loss").to_dict("records")]
    lines = (output_directory / "tables/answer.md").read_text().splitlines()[2:]
    assert [line.split("|")[1].strip() for line in lines] == expected
    assert len(set(expected)) == row_count
    page = (output_directory / "README.md").read_text()
    assert page.index("figures/") == page.index("figures/formats.png")
    layers = pd.read_csv(output_directory / "tables/layers.csv")
    assert set(layers["scheme"].dropna()) == {scheme}


def test_llm_command_rejects_unknown_scheme_before_loading_model(text_path):
    with pytest.raises(UserError, match="unknown scheme"):
        app(["llm", "absent", "--text", str(text_path), "--scheme", "q4"], standalone_mode=False)


def test_commands_expand_home_directory_in_paths(text_path, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "model")
    paths = ("~/model", Path("~", text_path.name), Path("~/out"))
    command.audit_language_model(*paths, token_count=16, draw_count=2, device="cpu")
    assert (tmp_path / "out/README.md").exists()
    with pytest.raises(UserError, match="holds another command's results"):
        command.analyze_loops(*paths, prompt_count=None, device="cpu")
    assert not (tmp_path / "~").exists()


def test_audit_with_token_without_embedding_raises(text_path, tmp_path):
    text_path.write_text("a NEW " * 50)
    with pytest.raises(UserError, match="no embedding for the token 'NEW'"):
        run_audit(save_model(tmp_path / "model", added_tokens=["NEW"]), text_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \r\n", "is empty"),
        ("café".encode("latin-1"), "not UTF-8"),
        ("a b".encode("utf-16-le"), "not UTF-8"),
        (b"a b c", "has 3 tokens"),
    ],
)
def test_audit_with_invalid_text_raises(content, message, text_path, tmp_path):
    text_path.write_bytes(content)
    with pytest.raises(UserError, match=message):
        run_audit(save_model(tmp_path / "model"), text_path)


def test_audit_with_invalid_model_or_missing_extra_raises(text_path, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="cannot load"):
        run_audit(str(tmp_path / "absent"), text_path)
    with pytest.raises(UserError, match="reads later tokens"):
        run_audit(save_model(tmp_path / "bert", "bert"), text_path)
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="needs the llm extra"):
        run_audit("any", text_path)


def test_audit_does_not_run_code_from_model_directory(text_path, tmp_path):
    marker_path = tmp_path / "executed"
    (tmp_path / "config.json").write_text(
        '{"model_type": "custom", "auto_map": {"AutoConfig": "custom.CustomConfig"}}'
    )
    (tmp_path / "custom.py").write_text(f"open({str(marker_path)!r}, 'w')")
    with pytest.raises(UserError, match="cannot load"):
        run_audit(str(tmp_path), text_path)
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("template", "expected_prefix"), [("c $A", [2]), ("$A c", []), ("c d $A c", [2, 3])]
)
def test_windows_start_with_tokenizer_special_prefix(
    template, expected_prefix, text_path, tmp_path
):
    model, tokenizer = load_model(save_model(tmp_path / "model"), torch.device("cpu"))
    tokenizer.bos_token = "h"  # no template uses it
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[("c", 2), ("d", 3)]
    )
    windows = create_audit_windows("b " * 500, text_path, model, tokenizer, 64)
    assert windows.unique(dim=0).tolist() == [expected_prefix + [1] * (16 - len(expected_prefix))]
