"""Tables in each format."""

import pytest

from tfgauge.base import tables


@pytest.mark.parametrize(
    ("form", "name", "shown"),
    [
        ("text", "a\x1b[2J\nb", "a\\x1b[2J\\nb"),
        ("csv", "=1+1", "'=1+1"),
        ("markdown", "<b>|[a](b) _c_", "&lt;b&gt;\\|\\[a\\](b) \\_c\\_"),
        ("latex", "\\input{a_b}%", "\\textbackslash{}input\\{a\\_b\\}\\%"),
    ],
)
def test_names_stay_text(form, name, shown):
    assert shown in tables.render(["name"], [[name]], form)


def test_a_figure_that_rounds_up_takes_the_next_unit():
    assert tables.show_count(999_994) == "999.99 k"
    assert tables.show_count(999_999) == "1.00 M"
    assert tables.show_size(2**20 - 1) == "1.00 MiB"
