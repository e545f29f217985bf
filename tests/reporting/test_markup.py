"""Tests of Markdown tables."""

import pandas as pd

from actstress.reporting.markup import to_markdown

SPECIAL_CHARACTER_TABLE = pd.DataFrame(
    {"Name": ["a|b *c* [d](e) <i> _f_ g_h 50% \\x {y} $z$ &\n#"]}
)


def test_markdown_table_escapes_special_characters():
    expected_cell = r"a\|b \*c\* [d]\(e) \<i> \_f\_ g_h 50% \\x {y} \$z\$ \& \#"
    assert to_markdown(SPECIAL_CHARACTER_TABLE).splitlines()[2:] == [f"| {expected_cell} |"]
