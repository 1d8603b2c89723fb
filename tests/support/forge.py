"""What the stand-ins for GitHub Actions and GitLab CI share: a git server, and a fresh clone for each job."""

import itertools
import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.git import commit, git_server
from tests.support.tools import ROOT, run

TOKEN = "write-token"
# This keeps each call and the last body, and knows of a pull request once one was made.
_GH = """cd "$(dirname "$0")"; echo "$1 $2" >>gh-calls
case $2 in
  setup-git) git -C "$OLDPWD" config credential.helper '!printf "username=ci\\npassword=%s\\n" "$GH_TOKEN" #' ;;
  list) ! grep -q create gh-calls || echo 1 ;;
  create | edit) cp "${@: -1}" gh-body ;;
esac
"""


@dataclass
class Forge:
    """`work` is the developer's checkout, and `origin` the repository that the server holds."""

    top: Path
    work: Path
    url: str
    _numbers: itertools.count = field(default_factory=itertools.count)

    @property
    def origin(self):
        return self.top / "x.git"

    def program(self, name, script):
        """Put a bash script first on each job's PATH."""
        (self.top / name).write_text(f"#!/bin/bash\n{script}")
        (self.top / name).chmod(0o755)

    def toolkit(self, instead=None, **options):
        """Let jobs run this checkout's ray-buildkit, with further options for some commands, or a script instead."""
        scripts = {command: f'set -- "$@" {words}' for command, words in options.items()} | (instead or {})
        cases = "".join(f"{command}) {script} ;; " for command, script in scripts.items())
        self.program("ray-buildkit", f'case $1 in {cases}esac\nexec "{sys.executable}" -m buildkit "$@"\n')

    def push(self):
        """Commit the developer's changes and push them. Return the commit."""
        sha = commit(self.work)
        run("git", "-C", self.work, "push", self.origin, "HEAD")
        return sha

    def merge(self, branch):
        run("git", "-C", self.work, "pull", "--ff-only", self.origin, branch)
        return self.push()

    def changed_on(self, branch):
        return run("git", "-C", self.origin, "diff", "--name-only", f"trunk...{branch}").stdout.split()

    def new_folder(self):
        folder = self.top / f"job-{next(self._numbers)}"
        folder.mkdir()
        return folder

    def clone(self, folder, sha):
        run("git", "clone", self.origin, folder)
        run("git", "-C", folder, "checkout", "--detach", sha)
        run("git", "-C", folder, "remote", "set-url", "origin", f"{self.url}.git")

    def shell(self, script, folder, env, path=()):
        env = env | {"PATH": os.pathsep.join([*path, str(self.top), os.environ["PATH"]]), "PYTHONPATH": str(ROOT)}
        return run("bash", "-eo", "pipefail", "-c", script, cwd=folder, env=env | {"GIT_TERMINAL_PROMPT": "0"})


@contextmanager
def serving(work, top):
    """Commit a folder and serve it. Installing is left out, because the toolkit under test is this checkout."""
    top.mkdir()
    with git_server(work, top, "ci", TOKEN) as server:
        forge = Forge(top, work, f"http://{server.host}/x")
        for setting in ("http.receivepack", "receive.advertisePushOptions"):
            run("git", "-C", forge.origin, "config", setting, "true")
        hook = forge.origin / "hooks/post-receive"
        hook.write_text("#!/bin/sh\nenv | grep ^GIT_PUSH_OPTION_ >../push-options\n")
        hook.chmod(0o755)
        forge.toolkit()
        forge.program("gh", _GH)
        for installer in ("uv", "pipx", "apt-get"):
            forge.program(installer, "")
        yield forge
