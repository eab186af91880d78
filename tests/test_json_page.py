"""docs/json.md has every key that the code's TypedDicts have, and no other."""

import ast
import re

import pytest

from support.tools import ROOT

PAGE = (ROOT / "docs" / "json.md").read_text()
SECTIONS = dict(part.split("\n", 1) for part in PAGE.split("\n## ")[1:])
RESULTS = {
    "model_prof": ["ProfileResult", "TableResult", "IoResult"],
    "checkpoint_sizes": ["SizesResult", "RunResult"],
    "cost_analysis": ["CostResult", "LiteCostResult", "BoundsResult"],
    "thread_bench": ["ThreadsResult"],
    "compare_runs": ["Comparison"],
    "Device files": ["Device"],
}


def names_in(node):
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


@pytest.fixture(scope="module")
def definitions():
    """The package's classes that hold only fields, and its aliases, by name."""
    found = {}
    for path in (ROOT / "scripts" / "tfgauge").rglob("*.py"):
        if (
            "TypedDict" not in (source := path.read_text())
            and "(Result" not in source
        ):
            continue
        for node in ast.parse(source).body:
            if isinstance(node, ast.Assign):
                found[names_in(node)[0]] = node
            elif isinstance(node, ast.ClassDef) and node.bases:
                found[node.name] = node
    return found


def keys_of(name, definitions):
    """With those of its bases, and of the types of its values."""
    node = definitions.get(name)
    if node is None:
        return set()
    if isinstance(node, ast.Assign):
        keys, parts = set(), [node.value]
    else:
        fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
        keys = {field.target.id for field in fields}
        parts = [*node.bases, *(field.annotation for field in fields)]
    for part in parts:
        for other in names_in(part):
            keys |= keys_of(other, definitions)
    return keys


def quoted(text):
    return set(re.findall(r"`(\w+)`", text))


@pytest.mark.parametrize("title", RESULTS)
def test_the_page_and_the_code_have_the_same_keys(title, definitions):
    assert set(RESULTS[title]) <= definitions.keys()
    keys = {
        key for name in RESULTS[title] for key in keys_of(name, definitions)
    }
    assert keys - quoted(SECTIONS[title] + SECTIONS["Every result"]) == set()
    first_column = re.findall(r"^\|(.*?)\|", SECTIONS[title], re.MULTILINE)
    assert quoted(" ".join(first_column)) - keys == set()
