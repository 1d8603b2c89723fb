"""Hand a Python program that is starting over to a fork of a warm interpreter, and wait in its place.

Python calls `hand_over` at each start, through the module `sitecustomize` that runtime/forks.py writes. Wherever a fork
could differ from this process, the call returns, and the program runs here as usual. Each start pays for what this
module imports, so it imports little.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import binascii
import marshal
import os
import resource
import sys
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Optional

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
LIBRARIES = ("ray.serve", "ray.data")
"""Each can have a warm interpreter of its own, which is a fork of the one that has imported `ray`."""
WORKERS = "workers"
"""The file that names the library for which the next workers are expected."""
IN_JOB, NO_AGENT = "RAY_BUILDKIT_IN_JOB", "RAY_BUILDKIT_NO_AGENT"
SERVERS = "ray.dashboard.optional_deps"
WORKER, AGENT, ENV_AGENT = (
    "_private/workers/default_worker.py",
    "dashboard/agent.py",
    "_private/runtime_env/agent/main.py",
)
_PROGRAMS_OF_RAY = {
    "_private/workers/setup_worker.py": "ray",
    "_private/log_monitor.py": "ray",
    "autoscaler/_private/monitor.py": "ray",
    "autoscaler/v2/monitor.py": "ray",
    "dashboard/dashboard.py": SERVERS,
    WORKER: "ray",
    AGENT: SERVERS,
    ENV_AGENT: "ray",
}
SET_BY_SHELLS = ("_", "SHLVL", "PWD", "OLDPWD")
_SET_BY_RAY = (
    *("SPT_NOENV", "GRPC_ENABLE_FORK_SUPPORT", "GRPC_POLL_STRATEGY"),
    *("PYTHONUNBUFFERED", "PYTHONBREAKPOINT", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"),
)
own_kind: "Any" = None


def may_differ(variable: str) -> bool:
    """Ray gives each process some variables of its own. A warm interpreter still compares those that it has read."""
    return variable.startswith("RAY_") or variable in SET_BY_SHELLS or variable in _SET_BY_RAY


def kind_of_process(modules: list[str]) -> "Any":
    """Return what two processes must share for an import to give the same in both. Each kind has its interpreters."""
    env = sorted(each for each in os.environ.items() if not may_differ(each[0]) and each != ("LD_PRELOAD", ""))
    program = os.path.realpath(sys.executable), sys.prefix, tuple(sys.flags), tuple(sys.warnoptions)
    return program, os.getuid(), os.getcwd(), sys.path.copy(), modules, env


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def expect_workers(library: str) -> None:
    with open(os.path.join(FOLDER, WORKERS), "w") as file:
        file.write(library)


def plan_of(words: list[str]) -> "Optional[dict[str, Any]]":
    """Return what a command line runs, and which module it starts by importing. None asks for a fresh process."""
    words = words[words[:1] == ["-u"] :]
    while words[:1] == ["-X"] and words[1].startswith("warm"):
        words = words[2:]
    if words[:1] == ["-c"]:  # Our payloads say what they start with.
        options = sys._xoptions
        plan = {"code": words[1], "after": options.get("warm"), "folder": options.get("warm_folder", "")}
        return plan if plan["after"] else None
    if words[:1] == ["-m"]:
        plan, code = {"module": words[1], "folder": os.getcwd()}, f"import {words[1]}.__main__".encode()
    elif words and os.path.isfile(words[0]):
        script = os.path.realpath(words[0])
        plan = {"script": words[0], "folder": os.path.dirname(script)}
        ray = PathFinder.find_spec("ray")
        role = script.removeprefix(f"{os.path.dirname(os.path.realpath(ray.origin))}/") if ray and ray.origin else ""
        if role in _PROGRAMS_OF_RAY:
            library = role == WORKER and read(os.path.join(FOLDER, WORKERS)).decode()
            return {**plan, "role": role, "after": library or _PROGRAMS_OF_RAY[role]}
        code = read(script)
        if code == read(os.path.join(FOLDER, "launcher")):
            return {**plan, "after": SERVERS if words[1:2] == ["start"] and NO_AGENT not in os.environ else "ray"}
    else:
        return None
    from .first_import import part_of_ray

    after = part_of_ray(code, [plan["folder"], *sys.path])
    return {**plan, "after": after} if after else None


def send(connection: "Any", request: "Any", descriptors: list[int]) -> None:
    packed = b"".join(each.to_bytes(4, sys.byteorder) for each in descriptors)
    connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])
    connection.sendall(marshal.dumps(request))


def start_first_interpreter(listener: int) -> None:
    """It is a fresh process, with this one's variables and working folder and none of its open files."""
    if os.fork():
        return
    try:
        os.setsid()
        log = os.open(os.path.join(FOLDER, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
            os.dup2(source, target)
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, listener}:
            os.closerange(descriptor, descriptor + 1)
        os.set_inheritable(listener, True)
        os.environ.pop(IN_JOB, None)
        code = f"import sys; del sys.path[0]; from {__package__}.warm_interpreter import main; main({listener})"
        os.execv(sys.executable, [sys.executable, "-u", "-X", f"utf8={sys.flags.utf8_mode}", "-c", code])
    finally:
        os._exit(1)


def connect(module: str) -> "Any":
    """Reach the interpreter of this kind that has imported a module. The first process to need it starts it."""
    path = os.path.join(FOLDER, f"{binascii.crc32(ascii((own_kind, module)).encode()):x}")
    listener = _socket.socket(_socket.AF_UNIX)
    try:
        listener.bind(path)
    except OSError:
        pass
    else:
        listener.listen(128)
        if module == "ray":
            start_first_interpreter(listener.fileno())
        else:
            first = connect("ray")
            send(first, {"warm": module}, [listener.fileno()])
            first.close()
    finally:
        listener.close()
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(path)
    return connection


def run_in_fork(plan: "dict[str, Any]") -> None:
    """End as the fork ends. If the warm interpreter refuses, or has failed to import, return."""
    request = {
        **plan,
        "kind": own_kind,
        "env": dict(os.environ),
        "argv": (sys.executable, sys.argv, sys.orig_argv),
        "blocked": list(_signal.pthread_sigmask(_signal.SIG_BLOCK, [])),
        "files": resource.getrlimit(resource.RLIMIT_NOFILE),
    }
    try:
        connection = connect(plan["after"])
        send(connection, request, [0, 1, 2])
        if not connection.recv(1):
            return
    except OSError:
        return
    try:
        status = int(connection.recv(16))
        if status < 0:
            os.kill(os.getpid(), -status)
        os._exit(status if status >= 0 else 128 - status)
    finally:
        os._exit(1)


class JobWatcher:
    """When a job's driver imports Ray Data, its workers are likely to need that too."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "ray.data":
            expect_workers(name)


def aid_job() -> None:
    """Prepare the process that will run a program, if it belongs to a job's command."""
    if IN_JOB in os.environ:
        __import__(f"{__package__}.usercustomize")
        sys.meta_path.insert(0, JobWatcher)
        if "ray.data" in sys.modules:
            expect_workers("ray.data")


def hand_over(modules: list[str]) -> None:
    """`modules` are those that Python and the image's .pth files have imported by now."""
    global own_kind
    own_kind = kind_of_process(modules)
    # The image's own code for each start may treat each program differently, so nothing is forked then.
    folders = [folder for folder in sys.path if folder != FOLDER]
    site, user = (PathFinder.find_spec(name, folders) for name in ("sitecustomize", "usercustomize"))
    if site and site.loader:
        from importlib.util import module_from_spec

        sys.modules[site.name] = module_from_spec(site)
        site.loader.exec_module(sys.modules[site.name])
    elif not user and (plan := plan_of(getattr(sys, "orig_argv", [])[1:])):
        # Before Ray 2.7 the dashboard's agent also made the runtime environments.
        is_spare = plan.get("role") == AGENT and os.path.exists(f"{plan['folder']}/../{ENV_AGENT}")
        while is_spare and NO_AGENT in os.environ:
            _signal.pause()
        run_in_fork(plan)
    aid_job()
