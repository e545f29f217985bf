"""The files that a plug-in's checksum covers, and the stage plans that hold the checksums."""

import sys

import pytest

from actstress.config import plugins
from actstress.config.imports import find_imported_files
from actstress.config.overrides import load_params
from actstress.config.plugins import compute_plugin_checksums
from actstress.pipeline.check import write_plans
from actstress.pipeline.stage import PLAN_DIRECTORY


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """A function that writes a file in a temporary checkout, whose modules are later unloaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.delitem(sys.modules, "plugins", raising=False)

    def write_checkout_file(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    write_checkout_file("plugins/__init__.py")
    yield write_checkout_file
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in (vars(module).get("__file__") or ""):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("edited_module", "expected_stages"),
    [
        ("shared", {"train@plugins.wave.f", "evaluate@spike", "evaluate@drop"}),
        ("drop", {"evaluate@drop", "report"}),
        ("fade", {"train@gelu", "train@plugins.wave.f"}),
        ("unused", set()),
    ],
)
def test_plugin_edit_changes_only_plans_that_use_it(edited_module, expected_stages, write_file):
    for name in ("shared", "drop", "fade", "unused"):
        write_file(f"plugins/{name}.py", "def f(): ...")
    write_file("plugins/wave.py", "from . import shared\ndef f(): ...")
    overrides = [
        "activations=[gelu, plugins.wave.f]",
        "~distortions.noise",
        "~distortions.deletion",
        "distortions.drop={function: plugins.drop.f, levels: 1}",
        "train.mask={distortion: plugins.fade.f, level: 1}",
    ]

    def generate_plans():
        write_plans(load_params(overrides=overrides))
        return {(path.stem, path.read_text()) for path in PLAN_DIRECTORY.glob("*.json")}

    original_plans = generate_plans()
    write_file(f"plugins/{edited_module}.py", "def f(): return 1")
    assert {stage for stage, _ in generate_plans() - original_plans} == expected_stages


def test_only_ece_metric_changes_evaluation_plans(write_file):
    def generate_plans(metric):
        write_plans(load_params(overrides=[f"report.metric={metric}"]))
        return {(path.stem, path.read_text()) for path in PLAN_DIRECTORY.glob("*.json")}

    original_plans = generate_plans("accuracy")
    assert generate_plans("loss") == original_plans
    changed_stages = {stage for stage, _ in generate_plans("ece") - original_plans}
    assert changed_stages == {"evaluate@deletion", "evaluate@spike", "evaluate@noise"}


def test_plugin_checksum_covers_imported_library_code(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "LIBRARY_DIRECTORY", tmp_path / "src/actstress")
    write_file("src/actstress/models/cnn.py", "x = 1")
    write_file(
        "plugins/wider.py", "def build(blueprint):\n    from actstress.models.cnn import CNN"
    )
    original_checksums = compute_plugin_checksums(["plugins.wider.build"])
    write_file("src/actstress/models/cnn.py", "x = 2")
    assert compute_plugin_checksums(["plugins.wider.build"]) != original_checksums


def test_installed_plugin_checksum_covers_only_its_package(write_file, tmp_path, monkeypatch):
    write_file(
        ".venv/site-packages/waves/__init__.py", "import tide\nfrom .sums import x\ndef f(): ..."
    )
    write_file(".venv/site-packages/waves/sums.py", "x = 1")
    write_file(".venv/site-packages/tide.py", "x = 1")
    monkeypatch.syspath_prepend(tmp_path / ".venv/site-packages")
    original_checksums = compute_plugin_checksums(["waves.f"])
    write_file(".venv/site-packages/tide.py", "x = 2")
    assert compute_plugin_checksums(["waves.f"]) == original_checksums
    write_file(".venv/site-packages/waves/sums.py", "x = 2")
    assert compute_plugin_checksums(["waves.f"]) != original_checksums


@pytest.mark.parametrize(
    ("module", "code", "edited_file", "is_dependency"),
    [
        ("plugins.custom", "from helper import x", "helper.py", True),
        ("plugins.custom", "", "plugins/custom.json", True),
        ("plugins.custom", "", "plugins/tables/deep/k.npy", True),
        ("plugins.custom", "PATH = 'config/k.json'", "config/k.json", True),
        ("plugins.custom", "", "config/k.json", False),
        ("plugins.custom", "", "plugins/other.py", False),
        ("plugins.custom", "PATH = 'config', 'k.json'", "config/k.json", True),
        ("custom", "PATH = 'config', 'k.json'", "config/k.json", True),
        ("custom", "KEY = 'data'", "data/scores.csv", False),
        ("custom", "", "custom.json", True),
        ("custom", "", "results.csv", False),
    ],
)
def test_plugin_checksum_covers_files_it_may_read(
    module, code, edited_file, is_dependency, write_file
):
    write_file(f"{module.replace('.', '/')}.py", f"{code}\ndef f(): ...")
    write_file(edited_file, "x = 1")
    original_checksums = compute_plugin_checksums([f"{module}.f"])
    write_file(edited_file, "x = 2")
    assert (compute_plugin_checksums([f"{module}.f"]) != original_checksums) == is_dependency


def test_find_imported_files_follows_all_runtime_imports(tmp_path):
    files = {
        "package/__init__.py": '"""No code."""',
        "package/start.py": (
            "import os, package.absolute\nfrom . import sibling\nfrom .deep.lazy import f"
        ),
        "package/absolute.py": "if TYPE_CHECKING:\n    import package.types",
        "package/sibling.py": "x = 1",
        "package/deep/__init__.py": "x = 1",
        "package/deep/lazy.py": "def f():\n    from ..last import g",
        "package/last.py": "import package.start",
    }
    for name, text in (files | {"package/types.py": "x = 1"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    actual = find_imported_files(tmp_path / "package/start.py", [tmp_path])
    expected_names = sorted(files.keys() - {"package/__init__.py"})  # it has only a docstring
    assert actual == [tmp_path / name for name in expected_names]
