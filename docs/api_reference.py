"""Render the docstrings of `actstress.__all__` as the Markdown of docs/api.md."""

import inspect
import re
from collections.abc import Callable
from textwrap import dedent
from typing import Any

import actstress

SECTION_HEADER = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n", re.MULTILINE)
ENTRY_START = re.compile(r"^\**(\w[\w, ]*):\s", re.MULTILINE)
TABLE_HEADINGS = {"Args": "Parameter", "Attributes": "Attribute", "Raises": "Raises"}
# Users call these methods. A class's other methods serve the library itself.
PUBLIC_MEMBERS = {
    "Blueprint": ("activation", "projections", "norm"),
    "Draw": ("uniform", "normal", "clean"),
}


def render_api_reference() -> str:
    """Return a section for each public function, then for each public class."""
    names = sorted(actstress.__all__, key=lambda name: (name[0].isupper(), name))
    links = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
    sections = [links]
    for name in names:
        public_object = getattr(actstress, name)
        sections.append(f"## {name}\n\n{_render_object(f'actstress.{name}', public_object)}")
        for member_name in PUBLIC_MEMBERS.get(name, ()):
            member = _render_object(
                f"{name.lower()}.{member_name}", getattr(public_object, member_name)
            )
            sections.append(f"### {name}.{member_name}\n\n{member}")
    return "\n\n".join(sections)


def parse_docstring(documented: object) -> tuple[str, dict[str, str]]:
    """Split a Google-style docstring into its description and its sections, by header."""
    description, *headers_and_bodies = SECTION_HEADER.split(inspect.getdoc(documented) or "")
    bodies = [dedent(body).strip() for body in headers_and_bodies[1::2]]
    return description.strip(), dict(zip(headers_and_bodies[::2], bodies, strict=True))


def parse_entries(section: str) -> dict[str, str]:
    """Parse the `name: text` entries of a section. Each text is joined into one line."""
    _, *names_and_texts = ENTRY_START.split(section)
    texts = [" ".join(text.split()) for text in names_and_texts[1::2]]
    return dict(zip(names_and_texts[::2], texts, strict=True))


def _render_object(qualified_name: str, documented: Any) -> str:
    description, sections = parse_docstring(documented)
    blocks = [description]
    is_exception = inspect.isclass(documented) and issubclass(documented, Exception)
    if callable(documented) and not is_exception:
        blocks.insert(0, f"```text\n{qualified_name}{_format_signature(documented)}\n```")
    for header, body in sections.items():
        if header in TABLE_HEADINGS:
            rows = [
                f"| `{name}` | {text.replace('|', r'\|')} |"
                for name, text in parse_entries(body).items()
            ]
            blocks.append(
                "\n".join([f"| {TABLE_HEADINGS[header]} | Meaning |", "| :-- | :-- |", *rows])
            )
        else:
            blocks.append(f"**{header}:** {' '.join(body.split())}")
    return "\n\n".join(blocks)


def _format_signature(function: Callable[..., Any]) -> str:
    """Format the parameters with no annotations. A default that is no plain value reads `...`."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self":
            default = parameter.default
            if default is not parameter.empty and (callable(default) or isinstance(default, dict)):
                default = ...
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return inspect.Signature(parameters).format(max_width=80).replace("Ellipsis", "...")
