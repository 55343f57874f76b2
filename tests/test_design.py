"""What must stay true of the source, beyond the layers that import-linter holds."""

import ast
from pathlib import Path

import pytest

import sharkbench

PACKAGE = Path(sharkbench.__file__).parent
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}


def conditions(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, (ast.If, ast.IfExp, ast.While)):
            yield node.test
        elif isinstance(node, ast.Compare):
            yield node
        elif isinstance(node, ast.comprehension):
            yield from node.ifs


def asks_whether_it_generates(source):
    """Code that has a Generation may ask what kind it is."""

    def asks(node):
        if isinstance(node, ast.Attribute):
            return (
                node.attr in ("generation", "generates", "new_tokens") or getattr(node.value, "id", "") == "GENERATION"
            )
        if getattr(node, "id", None) == "GENERATION" or getattr(node, "value", None) == "generation":
            return True
        return any(map(asks, ast.iter_child_nodes(node)))

    return any(map(asks, conditions(source)))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("if not signature.generation: pass", True),
        ("x = 1 if case.new_tokens else 2", True),
        ("x = scenario.name == 'generation'", True),
        ("x = [each for each in cases if scenario_of(each) is GENERATION]", True),
        ("if workload.generation.has_encoder: pass", False),
    ],
)
def test_the_question_is_recognised(source, expected):
    assert asks_whether_it_generates(source) == expected


def test_only_its_own_folder_asks_whether_a_case_generates():
    asking = {name for name, source in SOURCES.items() if asks_whether_it_generates(source)}
    assert [name for name in asking if not name.startswith("scenarios/generation/")] == []
