"""Declared dependencies against actual imports, in dvc.yaml and pyproject.toml."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from actstress.config.imports import find_imported_files

ROOT = Path(__file__).parents[1]
STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text("utf-8"))["stages"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def parse_requirements(excluded_extra=None):
    """Return the third-party requirements of the package and all extras but `excluded_extra`."""
    extras = PROJECT["optional-dependencies"]
    lines = [line for name in extras if name != excluded_extra for line in extras[name]]
    requirements = map(Requirement, PROJECT["dependencies"] + lines)
    return [requirement for requirement in requirements if requirement.name != "actstress"]


def find_imported_packages(directory):
    """Yield the top-level package of each absolute import, including those in functions."""
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield node.module.partition(".")[0]


@pytest.mark.parametrize("name", [name for name in STAGES if "always_changed" not in STAGES[name]])
def test_stage_deps_cover_imported_files(name):
    stage = STAGES[name].get("do", STAGES[name])  # a `foreach` stage is defined under `do`
    deps = [ROOT / path for path in stage["deps"]]
    imported_files = find_imported_files(ROOT / f"stages/{name}.py", [ROOT / "src", ROOT])
    assert len(imported_files) > 5
    assert [file for file in imported_files if not any(map(file.is_relative_to, deps))] == []


def test_pyproject_declares_all_third_party_imports():
    requirements = parse_requirements(excluded_extra="dev")
    declared = {canonicalize_name(requirement.name) for requirement in requirements}
    imported = set(find_imported_packages(ROOT / "src"))
    imported -= {*sys.stdlib_module_names, "actstress"}
    assert "torch" in imported
    distributions = packages_distributions()
    undeclared = {
        package
        for package in imported
        if declared.isdisjoint(map(canonicalize_name, distributions.get(package, [package])))
    }
    assert undeclared == set()


def test_requirements_have_lower_bounds_that_constraints_satisfy():
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    pins = (line.split("==") for line in lines if not line.startswith("#"))
    versions = {canonicalize_name(name): version for name, version in pins}
    for requirement in parse_requirements():
        assert ">=" in {specifier.operator for specifier in requirement.specifier}, requirement
        version = versions.get(canonicalize_name(requirement.name))
        assert version is None or version in requirement.specifier, requirement
