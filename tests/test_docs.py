"""The generated blocks and the links in the README and docs."""

import inspect
import re
import subprocess

import pytest

import actstress
from docs import activation_facts, api_reference, generate


@pytest.mark.parametrize("page", generate.list_pages(), ids=lambda page: page.name)
def test_generated_blocks_are_current(page):
    diff_command = ["git", "diff", "--quiet", "HEAD", "--", "*reports/*"]
    if subprocess.run(diff_command, cwd=generate.ROOT).returncode:
        pytest.skip("the reports differ from HEAD, and their values depend on the hardware")
    text = page.read_text("utf-8")
    assert generate.regenerate_blocks(text) == text, "run `make docs`"


@pytest.mark.parametrize("page", generate.list_pages(), ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_activation_table_has_known_ranges_and_slopes():
    table = activation_facts.build_activation_table().set_index("Name")[["Range", "Largest slope"]]
    assert table.loc["sigmoid"].tolist() == ["0 to 1", "0.25"]
    assert table.loc["gelu"].tolist() == ["−0.17 to ∞", "1.13"]
    assert table.loc["asinh"].tolist() == ["−∞ to ∞", "1"]


@pytest.mark.parametrize("name", [name for name in actstress.__all__ if name.islower()])
def test_public_docstring_describes_each_parameter(name):
    function = getattr(actstress, name)
    _, sections = api_reference.parse_docstring(function)
    actual = list(api_reference.parse_entries(sections.get("Args", "")))
    assert actual == list(inspect.signature(function).parameters)
