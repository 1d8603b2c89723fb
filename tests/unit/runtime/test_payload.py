"""The payload package: how it travels, what it may use, and its one HTTP client."""

import ast
import symtable
import sys

import pytest

from buildkit.matrix.plan.requests import PlannedRequest
from buildkit.results import Check, Rejected
from buildkit.runtime import payload
from buildkit.runtime.requests import NO_ANSWER, send
from tests.support import servers
from tests.support.places import ThisMachine
from tests.support.tools import ROOT

MODULES = sorted((ROOT / "buildkit/runtime/payloads").glob("*.py"))
UNROUTED = b"Path '/a' not found. Ping http://.../-/routes for available routes."


def test_an_answer_is_found_among_other_output_and_no_file_is_left(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('a line with no end', end='')")
    (scratch := tmp_path / "tmp").mkdir()
    place = ThisMachine(tmp_path, {"PYTHONPATH": str(tmp_path), "TMPDIR": str(scratch)})
    assert payload.call(place, "installation.absent", 60, modules=["json", "été"]) == ["été"]
    assert list(scratch.iterdir()) == []


def test_a_payload_that_ends_early_is_no_answer(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(int(os.environ['STATUS']))")

    def ending_with(status):
        place = ThisMachine(tmp_path, {"PYTHONPATH": str(tmp_path), "STATUS": status})
        return payload.call(place, "installation.absent", 60, modules=[])

    with pytest.raises(Rejected, match="gave no answer"):
        ending_with("0")
    result = Check("any", "", ending_with).run("132", "t", "native")
    assert (result.status, result.metrics) == ("failed", {"exit_status": 132})


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_a_payload_needs_only_python_3_9_and_what_ray_brings(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names <= {
        "ray",
        "fastapi",
        "grpc",
        "gymnasium",
    }
    annotations = (getattr(node, "annotation", None) or getattr(node, "returns", None) for node in nodes)
    assert [ast.unparse(each) for each in annotations if each and "|" in ast.unparse(each)] == []


@pytest.mark.parametrize("name", ["applications", "cluster", "extras", "scaling"])
def test_what_is_sent_to_a_worker_uses_nothing_of_the_package(name):
    """Ray would pickle such a name as a reference to a module that the worker does not have."""
    text = payload.source(name)
    top = ast.parse(text).body
    own = {node.name for node in top if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    own |= {alias.name for node in top if isinstance(node, ast.ImportFrom) and node.level for alias in node.names}

    def below(table):
        return [each for child in table.get_children() for each in (child, *below(child))]

    inner = [each for function in symtable.symtable(text, name, "exec").get_children() for each in below(function)]
    sent = [each for each in inner if not each.get_name().endswith(("comp", "genexpr"))]
    used = {symbol.get_name() for each in sent for symbol in each.get_symbols() if symbol.is_global()}
    assert (bool(sent), used & own) == (True, set())


def redirecting(request):
    places = {"/a": "/a/", "/loop": "/loop", "/away": "http://elsewhere.invalid/"}
    if request.path in places:
        request.answer(307, request.body, {"Location": places[request.path]})
    else:
        request.answer(200, request.path.encode() + request.body)


@pytest.mark.parametrize(
    ("path", "wanted", "status", "text"),
    [
        ("/a", None, 200, "/a/é"),
        ("/a", 307, 307, "é"),
        ("/away", None, 307, "é"),
        ("/loop", None, NO_ANSWER, "it redirects without end"),
        ("/ü b", None, 200, "/%C3%BC%20bé"),
    ],
)
def test_a_redirect_is_followed_with_the_body_and_within_the_server(tmp_path, path, wanted, status, text):
    with servers.Server(redirecting) as server:
        answer = send(ThisMachine(tmp_path), server.host, PlannedRequest(path, "é", wanted), seconds=60, lag=0)
    assert (answer.status, answer.text) == (status, text)


@pytest.mark.parametrize(
    ("first", "early", "status"), [((404, UNROUTED), (), 200), ((503, b""), (), 503), ((503, b""), (503,), 200)]
)
def test_a_request_is_sent_again_only_while_its_way_is_not_ready(tmp_path, first, early, status):
    answers = [first, (200, b"")]
    with servers.Server(lambda request: request.answer(*answers.pop(0))) as server:
        answer = send(ThisMachine(tmp_path), server.host, PlannedRequest("/a"), seconds=60, lag=200, early=early)
    assert (answer.status, bool(answer.problem)) == (status, status != 200)
