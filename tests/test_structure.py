"""The shape that keeps the repo readable."""

import ast
import re

import pytest

from tests.support.paths import METHODS, ROOT

SOURCES = [*ROOT.glob("train_*.py"), *ROOT.glob("common/*.py"), *ROOT.glob("methods/**/*.py")]


def layer(module):
    """A module may import its own package, and those of lower layers."""
    parts = module.split(".")
    if parts[0] == "common":
        return 0, "common"
    if parts[0] == "methods" and len(parts) > 1:
        return (2, parts[1]) if parts[1] in METHODS else (1, "shared")
    return (3, module) if parts[0].startswith("train_") else None


def test_imports_run_one_way():
    wrong = []
    for path in SOURCES:
        own = layer(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            used = filter(None, map(layer, names))
            wrong += [(path.name, other) for other in used if other != own and other[0] >= own[0]]
    assert SOURCES and wrong == []


def test_the_product_never_imports_the_benchmark_or_the_tests():
    importing = re.compile(r"^\s*(from|import) (bench|tests)\b", re.MULTILINE)
    assert [path for path in SOURCES if importing.search(path.read_text(encoding="utf-8"))] == []


def test_every_test_that_the_docs_name_exists():
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    pages = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    named = re.findall(r"`(test_\w+)…?`", pages)
    assert named and [name for name in named if f"def {name}" not in tests] == []


@pytest.mark.parametrize("method", METHODS)
def test_a_script_shows_its_whole_step_in_the_common_order(method):
    loop = (ROOT / f"train_{method}.py").read_text(encoding="utf-8").partition("for step in")[2]
    calls = ["net(", ".backward()", "clip_grad_norm_", "scaler.step", "log.step", ".save("]
    places = [loop.index(name) for name in [*calls, "validate("]]
    assert places == sorted(places)


def test_links_in_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []
