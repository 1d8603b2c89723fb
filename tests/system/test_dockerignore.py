"""A .dockerignore leaves out the same files for us as for BuildKit."""

import random

import pytest

from buildkit.errors import BadInput
from buildkit.project.context import Context
from tests.support.checkouts import copy_context, write
from tests.support.tools import program, run

NAMES = ["a.py", "b.md", "db.secret", "conf/db.secret", "conf/a.py", "conf/d/b.md", "d/conf/a.py", "d/d/d/x", "ab/x"]
NAMES += ["d/sp ace", "d/[a]", "#x", "a+b", "d/é.py", ".env"]
PIECES = ["*", "*", "**", "**", "conf", "d", "a*", "*.py", "*.md", "**.secret", "a**", "?", "?.py", "[a-c].*", "[^a]*"]
PIECES += ["x", "a.py", "sp ace", "\\[a\\]", "#x", "a+b", ".", "..", ".*", "[!a]*"]
FIXED = ["**.secret", "\ufeff# all but Python\r\n**\r\n!**/*.py\r\n ! ./conf/d/ \r\n", "conf\n!conf/a.py\nconf", "/\n."]


def rules(chance):
    def pattern():
        path = "/".join(chance.choices(PIECES, k=chance.choice([1, 1, 1, 2, 2, 3])))
        return chance.choice(["", "", "", "!", "!", "/", " "]) + path + chance.choice(["", "", "", "/", " "])

    return "\n".join(pattern() for _ in range(chance.randint(1, 6)))


def build(folder, contexts, status=0):
    copies = "".join(f"COPY --from={path.name} / /{path.name}/\n" for path in contexts)
    write(folder, {"recipe/Dockerfile": f"FROM scratch\n{copies}"})
    options = [f"--build-context={path.name}={path}" for path in contexts]
    output = f"--output=type=local,dest={folder / 'theirs'}"
    run(program("docker"), "buildx", "build", *options, output, folder / "recipe", status=status)


def listing(folder, *, with_folders):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if with_folders or path.is_file())


def ours(context, destination, **options):
    return copy_context(Context(lambda: context, **options), destination)


def test_we_take_the_files_that_buildkit_takes(tmp_path):
    chance = random.Random(20)
    texts = [*FIXED, *(rules(chance) for _ in range(36))]
    contexts = [write(write(tmp_path / f"c{n}", NAMES), {".dockerignore": text}) for n, text in enumerate(texts)]
    build(tmp_path, contexts)
    outcomes = set()
    for context, text in zip(contexts, texts, strict=True):
        theirs = tmp_path / "theirs" / context.name
        walked = ours(context, tmp_path / "walked" / context.name)
        assert listing(walked, with_folders=True) == listing(theirs, with_folders=True), text
        if expected := listing(theirs, with_folders=False):
            project = ours(context, tmp_path / "project" / context.name, gitignore=True)
            assert listing(project, with_folders=False) == expected, text
        outcomes.add(tuple(expected))
    assert len(outcomes) > 12


@pytest.mark.parametrize("text", ["[a", "!"])
def test_a_pattern_that_buildkit_refuses_is_bad_input(tmp_path, text):
    context = write(tmp_path / "c", {".dockerignore": text, "a": "x"})
    build(tmp_path, [context], status=1)
    with pytest.raises(BadInput, match="Docker refuses that pattern too"):
        ours(context, tmp_path / "ours")
