"""Loading and validating params files and overrides."""

from pathlib import Path

import pytest

from actstress.config.overrides import load_params
from actstress.config.params import Params
from actstress.support.errors import UserError

DEFAULT_PARAMS_FILE = Path(__file__).parents[2] / "params.yaml"


def test_repository_params_file_equals_defaults():
    assert load_params(DEFAULT_PARAMS_FILE) == Params()


@pytest.mark.parametrize(
    "rewrite_file",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("0.003", "3e-3").encode(),
        lambda text: text.replace("seeds: 20", "seeds: 020").encode(),
        lambda text: text.replace("[0, 0.5, 1, 2, 3]", "[3, .5, -0.0, '1', 2.]").encode(),
        lambda text: text.replace("[pre_norm]", "Pre_Norm").encode(),
        lambda text: text.replace("baseline: gelu", "baseline: GELU").encode(),
    ],
)
def test_load_params_accepts_equivalent_encodings_and_spellings(rewrite_file, tmp_path):
    (tmp_path / "params.yaml").write_bytes(rewrite_file(DEFAULT_PARAMS_FILE.read_text()))
    assert load_params(tmp_path / "params.yaml").model_dump_json() == Params().model_dump_json()


def test_overrides_replace_lists_and_merge_mappings():
    overrides = ["activations=[GELU]", "distortions={spike: {levels: 0.5}}", "~distortions.noise"]
    params = load_params(overrides=overrides)
    assert params.activation_names == ["gelu"]
    assert list(params.distortions) == ["deletion", "spike"]
    assert params.distortions["spike"].levels == (0.5,)


def test_baseline_falls_back_to_first_activation():
    assert load_params(overrides=["activations=[Tanh, relu]"]).baseline == "tanh"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "train: unknown key 'epoch'; did you mean 'epochs'?"),
        ("trian.lr=1", "did you mean 'train'?"),
        ("activations=[gelu, tahn]", "did you mean 'tanh'?"),
        ("activations=[leaky-relu]", "did you mean 'leaky_relu'?"),
        ("activations=['gelu; touch x']", "unknown activation"),
        ("activations=[gelu, GELU]", "'gelu' appears 2 times"),
        ("activations=[]", "the list is empty"),
        ("activations=[gelu-tanh]", "needs a model.depth of 2"),
        ("report.baseline=gleu", "did you mean 'gelu'?"),
        ("distortions.spikes.levels=0.5", "did you mean 'spike'?"),
        ("distortions.spike.levels=[0.5, 0.50]", "0.5 appears 2 times"),
        ("distortions.spike.levels=[30]", "from 0 to 1"),
        ("distortions.noise.levels=[-1]", "0 or more"),
        ("distortions.noise.levels=[nan]", "finite"),
        ("distortions.noise.levels=[.nan]", "number"),
        ("distortions.noise=[1]", "expected a mapping with keys such as 'levels', got ['1']"),
        ("evaluate.sites=[prenorm]", "did you mean 'pre_norm'?"),
        (
            "model.norm=",
            "model.norm: the value is empty or null; choose from layer, rms, batch, none",
        ),
        ("evaluate.clamp=null", "evaluate.clamp: the value is empty or null"),
        ("evaluate.layer=1", "from -1 to 0"),
        ("evaluate.layer=every", "expected an integer or `all`, got 'every'"),
        ("evaluate.examples=0", "evaluate.examples: input should be greater"),
        ("model.width=1", "model.width: input should be greater than or equal to 2"),
        ("train.seeds=0", "train.seeds: input should be greater than or equal to 1"),
        ("train.seeds=true", "train.seeds"),
        ("train.seeds=1000000", "less than or equal to 10000"),
        ("train.schedule=cos", "unknown schedule 'cos'"),
        ("train.lr=0,003", "train.lr"),
        ("train.mask={distortion: spike, level: 2}", "from 0 to 1"),
        ("model={width: 8192, depth: 9}", "over the limit"),
        ("data.name=custom.npz", "data.file"),
        ("train.seeds", "KEY=VALUE"),
        ("train.seeds.more=1", "has no keys"),
        ("activations=[gelu", "not valid YAML"),
    ],
)
def test_load_params_rejects_invalid_override(override, message):
    with pytest.raises(UserError) as error:
        load_params(overrides=[override])
    assert message in str(error.value)


def test_load_params_rejects_too_many_scores():
    with pytest.raises(UserError, match=r"lower train\.seeds"):
        load_params(overrides=["train.seeds=10000", "evaluate.masks=10000"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must hold `key: value`"),
        (b"train: {lr: 1}\ntrain: {lr: 2}", "'train' appears 2 times"),
        (b"# caf\xe9\ntrain: {}", "not valid YAML"),
        (b"#" * 2_000_000, "has 2,000,000 bytes; expected a params file of at most 1,000,000"),
    ],
    ids=["empty", "repeated key", "not UTF-8", "too large"],
)
def test_load_params_rejects_invalid_file(content, message, tmp_path):
    (tmp_path / "params.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_params(tmp_path / "params.yaml")
