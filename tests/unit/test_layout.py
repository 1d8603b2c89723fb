"""Rules of the source that import-linter does not hold."""

import ast
import graphlib
import re

import pytest

from tests.support.tools import ROOT

PACKAGE = ROOT / "buildkit"
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text())
    for path in sorted(PACKAGE.rglob("*.py"))
    if not {"steps", "payloads"} & set(path.parts)
}


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_modules_of_lock_import_each_other_in_no_circle():
    modules = {
        f"buildkit.{path.removesuffix('.py').removesuffix('/__init__')}".replace("/", "."): path for path in SOURCES
    }
    needs = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imported(SOURCES[path])}
        for module, path in modules.items()
        if path.startswith("lock/")
    }
    assert "buildkit.lock.python.packages" in needs["buildkit.lock.resolve"]
    graphlib.TopologicalSorter(needs).prepare()


def test_only_the_locks_and_the_recipes_ask_which_kind_an_image_is():
    asking = re.compile(r"isinstance\([^()]*, [^()]*(Ray|Operator)Image|image\.kind (==|!=|in|not in) ")
    assert asking.search("isinstance(target.image, RayImage)")
    outside = {path: ast.unparse(tree) for path, tree in SOURCES.items() if not path.startswith(("lock/", "recipes/"))}
    assert [path for path, text in outside.items() if asking.search(text)] == []


def test_no_branch_reads_one_of_our_own_messages():
    reading = re.compile(r"\bin (\w+\.(cause|remedy|detail)\b|\w+\.problem\b)|\.(cause|remedy)\.(starts|ends)with")
    assert reading.search("""BadInput if "'apt'" in error.remedy else NotReady""")
    assert [path for path, tree in SOURCES.items() if reading.search(ast.unparse(tree))] == []


@pytest.mark.parametrize(
    ("text", "users"),
    [
        ("subprocess.run(", []),
        ("time.sleep(", []),
        ("subprocess.Popen(", ["util/processes.py"]),
        ("python_on_whales", ["docker/engine.py"]),
    ],
)
def test_programs_waits_and_docker_each_have_one_gateway(text, users):
    assert [path for path, tree in SOURCES.items() if text in ast.unparse(tree)] == users


def test_what_is_public_has_a_docstring():
    """A check says what it does by its name and remedy."""
    lacking = [path for path, tree in SOURCES.items() if not ast.get_docstring(tree)]
    for path, tree in SOURCES.items():
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
                is_check = any(ast.unparse(each).startswith("check(") for each in node.decorator_list)
                if not (is_check or ast.get_docstring(node)):
                    lacking.append(f"{path}:{node.name}")
    assert lacking == []
