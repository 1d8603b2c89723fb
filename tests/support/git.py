"""Git repositories, and git's own HTTP server behind a login."""

import base64
import os
import subprocess
from urllib.parse import urlsplit

from tests.support.servers import Server
from tests.support.tools import run


def commit(folder):
    """Commit all that the folder holds to the branch trunk; the commit's id."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-b", "trunk"], ["add", "."], ["commit", "--allow-empty", "-m", "a step"]):
        run(*git, *words)
    return run(*git, "rev-parse", "HEAD").stdout.strip()


def is_logged_in(request, user, password):
    """If not, the request has been answered."""
    if request.headers.get("Authorization") == "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode():
        return True
    request.answer(401, headers={"WWW-Authenticate": 'Basic realm="test"'})
    return False


def git_server(folder, root, user, password):
    """Serves a commit of the folder as /x.git."""
    commit(folder)
    run("git", "clone", "--bare", folder, root / "x.git")

    def respond(request):
        if not is_logged_in(request, user, password):
            return
        url = urlsplit(request.path)
        env = {
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        }
        said = subprocess.run(["git", "http-backend"], input=request.body, env=os.environ | env, capture_output=True)
        head, _, body = said.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        request.answer(int(headers.pop("Status", "200")[:3]), body, headers)

    return Server(respond)
