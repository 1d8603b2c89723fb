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


MESSAGES = {"cause", "remedy", "detail", "problem"}
OUR_ERRORS = {"BuildkitError", "Failure", "BadInput", "NotReady", "EngineError", "Rejected", "Unavailable"}
SEARCHES = {"search", "match", "fullmatch", "findall", "finditer", "startswith", "endswith", "find", "rfind", "index"}
SEARCHES |= {"count", "partition", "rpartition", "removeprefix", "removesuffix"}
# These look for what QEMU or the image's Python has said, which a failure's detail quotes.
SEARCHES_OF_QUOTES = {
    "_ABORT.search(result.detail)",
    "_CRASH.search(result.detail)",
    "_UNKNOWN_INSTRUCTION.search(result.detail)",
    "missing_variable(result.detail)",
}


def readings(scope):
    """The expressions in a function that look into a message's text. Asking whether there is one is not among them."""
    nodes, names = list(ast.walk(scope)), set()
    caught = {
        node.name
        for node in nodes
        if isinstance(node, ast.ExceptHandler)
        and node.name
        and OUR_ERRORS & set(re.findall(r"\w+", ast.unparse(node.type)))
    }

    def is_message(node):
        match node:
            case ast.Attribute(attr=name):
                return name in MESSAGES
            case ast.Name(id=name):
                return name in names
            case ast.Call(func=ast.Name(id="str"), args=[inner]):
                return is_message(inner) or ast.unparse(inner) in caught
            case (
                ast.Call(func=ast.Attribute(value=inner)) | ast.Subscript(value=inner) | ast.BoolOp(values=[inner, *_])
            ):
                return is_message(inner)
        return False

    def is_text(node):
        return isinstance(node, ast.JoinedStr) or any(
            isinstance(each, ast.Constant) and isinstance(each.value, str) and each.value for each in ast.walk(node)
        )

    conditions = [getattr(node, "test", None) for node in nodes]
    conditions += [each for node in nodes if isinstance(node, ast.comprehension) for each in node.ifs]
    deciding = {each for condition in conditions if condition for each in ast.walk(condition)}
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) | ast.NamedExpr(ast.Name(id=name), value):
                names |= {name} if is_message(value) else set()
    for node in nodes:
        match node:
            case ast.Compare(left, [operator], [right]):
                is_search = isinstance(operator, ast.In | ast.NotIn) and is_message(right)
                if is_search or (is_message(left) and is_text(right)) or (is_text(left) and is_message(right)):
                    yield ast.unparse(node)
            case ast.Call(ast.Attribute(owner, name), arguments) if name in SEARCHES:
                if any(map(is_message, [owner, *arguments])):
                    yield ast.unparse(node)
            case ast.Call(_, arguments) if node in deciding and any(map(is_message, arguments)):
                yield ast.unparse(node)
            case ast.Match(subject) if is_message(subject):
                yield ast.unparse(subject)


@pytest.mark.parametrize(
    "code",
    [
        """kind = BadInput if "'apt'" in error.remedy else NotReady""",
        """is_late = "timed out" not in (outcome.problem or "").lower()""",
        """if result.detail.startswith("not run"): pass""",
        """any(result.detail.endswith(f"{each.check} failed") for each in failing)""",
        """found = re.search("gone", error.cause)""",
        """if results[0].detail == "installed": pass""",
        """[each for each in results if is_late(each.detail)]""",
        """text = result.detail.lower()\nif "starved" in text: pass""",
        """try: pass\nexcept (OSError, Failure) as error: is_gone = "gone" in str(error)""",
        """match error.cause:\n  case "gone": pass""",
    ],
)
def test_a_reading_of_a_message_is_found(code):
    assert list(readings(ast.parse(code)))


def test_no_branch_reads_one_of_our_own_messages():
    found = {
        (path, reading)
        for path, tree in SOURCES.items()
        for scope in ast.walk(tree)
        if isinstance(scope, ast.FunctionDef | ast.Lambda)
        for reading in readings(scope)
    }
    assert sorted(each for each in found if each[1] not in SEARCHES_OF_QUOTES) == []
    assert {reading for _, reading in found} == SEARCHES_OF_QUOTES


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
