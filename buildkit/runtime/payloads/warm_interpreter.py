"""An interpreter that imports Ray once, and then forks for each program that stand_in.py hands over.

A fork keeps the modules, and also the code that QEMU has translated. No code of the app runs here.
"""

import gc
import marshal
import os
import resource
import runpy
import select
import signal
import socket
import sys
import types
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any, Optional

from . import stand_in

asked_for: set[str] = set()
"""The modules that the imports have looked for, whether or not they exist."""
variables_read: dict[str, Optional[str]] = {}
variables_set: dict[str, str] = {}
raised: list[str] = []
"""The warnings of the imports, which a fork does not raise again."""


class Recorder:
    """A finder of modules that finds none."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        asked_for.add(name)


def warm_up(module: str) -> None:
    """Import a module, and note what the outcome may depend on. An error ends this process, and none is forked."""
    environ: Any = type(os.environ)
    before, get, show = dict(os.environ), environ.__getitem__, warnings.showwarning

    def noting(self: Any, name: Any) -> Any:
        variables_read.setdefault(os.fsdecode(name), before.get(os.fsdecode(name)))
        return get(self, name)

    gc.disable()
    environ.__getitem__ = noting
    warnings.showwarning = lambda message, category, *_, **__: raised.append(f"{category.__name__}: {message}")
    sys.meta_path.insert(0, Recorder)
    import_module(module)
    sys.meta_path.remove(Recorder)
    environ.__getitem__, warnings.showwarning = get, show
    asked_for.update(sys.modules)
    variables_set.update(os.environ.items() - before.items())
    gc.freeze()  # A collection in a fork would copy every page.
    gc.enable()


def objection(request: dict[str, Any]) -> Optional[str]:
    """Say why a fresh process could have imported something else than this one has."""
    if request["kind"] != stand_in.own_kind:
        return "it starts in another way"
    for name, value in variables_read.items():
        alike = (value, variables_set.get(name, value))
        if name not in stand_in.SET_BY_SHELLS and request["env"].get(name) not in alike:
            return f"it has another {name}"
    for entry in os.scandir(request["folder"] or "."):
        name = entry.name.partition(".")[0]
        if name in asked_for - {"__main__"} and (entry.is_dir() or entry.name.endswith((".py", ".pyc", ".so"))):
            return f"{entry.path} shadows a module"
    return None


def work_only_for(library: str) -> None:
    """A worker has imported a library ahead of its work. It ends, before any of that runs, if the guess was wrong.

    Ray then gives a task to another worker, which has imported only Ray.
    """
    manager = import_module("ray._private.function_manager").FunctionActorManager
    # Each of these starts by importing the packages that Ray Data does.
    users = (library, *(("ray.train", "ray.tune") if library == "ray.data" else ()))
    originals = {name: getattr(manager, name) for name in ("get_execution_info", "load_actor_class")}

    def guarded(original: Any) -> Any:
        def first_work(self: Any, job: Any, descriptor: Any) -> Any:
            if not descriptor.module_name.startswith(tuple(f"{user}." for user in users)):
                stand_in.expect_workers("")
                os._exit(1)
            for name, method in originals.items():
                setattr(manager, name, method)
            return original(self, job, descriptor)

        return first_work

    for name, method in originals.items():
        setattr(manager, name, guarded(method))


def become(request: dict[str, Any], descriptors: list[int]) -> None:
    """Take over what the stand-in was given when it started."""
    for target, source in enumerate(descriptors):
        os.dup2(source, target)
        os.close(source)
    signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked"])
    resource.setrlimit(resource.RLIMIT_NOFILE, request["files"])
    os.environ.clear()
    os.environ.update(request["env"], **variables_set)
    sys.executable, sys.argv, sys.orig_argv = request["argv"]
    sys.path.insert(sys.path.index(stand_in.own_kind[3][0]), request["folder"])
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    role = request.get("role")
    if role in (stand_in.AGENT, stand_in.ENV_AGENT):  # An agent ends unless this is its parent.
        os.environ["RAY_RAYLET_PID"] = str(os.getppid())
    if role == stand_in.WORKER and request["after"] in stand_in.LIBRARIES:
        work_only_for(request["after"])
    if stand_in.NO_AGENT in os.environ and sys.argv[1:2] == ["start"] and "--head" not in sys.argv:
        sys.modules[stand_in.SERVERS] = None  # type: ignore[assignment]  # It is loaded only to choose the agent's flags.
    stand_in.aid_job()


def report_ends(forks: dict[int, socket.socket]) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if connection := forks.pop(ended[0], None):
                with connection, suppress(OSError):
                    connection.sendall(b"%d" % os.waitstatus_to_exitcode(ended[1]))


def serve(listener: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Return only in a fork, with its request and its files. A fork is killed when its stand-in ends."""
    forks: dict[int, socket.socket] = {}
    while True:
        ready = select.select([listener, *forks.values()], [], [], 0.2 if forks else None)[0]
        for pid in [pid for pid, connection in forks.items() if connection in ready]:
            forks.pop(pid).close()
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        report_ends(forks)
        if listener not in ready:
            continue
        connection, descriptors = listener.accept()[0], list[int]()
        try:
            descriptors = socket.recv_fds(connection, 1, 3)[1]
            with connection.makefile("rb") as stream:
                request = marshal.load(stream)
            why = None if "warm" in request else objection(request)
        except (OSError, EOFError) as error:
            why = str(error)
        if why:
            print(f"A program starts in a fresh process, because {why}.")
            connection.close()
        elif (pid := os.fork()) == 0:
            os.setsid()
            if "warm" not in request:
                connection.sendall(b".")
            for each in (listener, connection, *forks.values()):
                each.close()
            return request, descriptors
        elif "warm" in request:
            connection.close()
        else:
            forks[pid] = connection
        for descriptor in descriptors:
            os.close(descriptor)


def main(listener: int) -> None:
    """Serve on this socket. What follows the loop runs in a fork, as its program."""
    request: dict[str, Any] = {"warm": "ray"}
    descriptors = [listener]
    while "warm" in request:
        os.set_inheritable(descriptors[0], False)
        warm_up(request["warm"])
        request, descriptors = serve(socket.socket(fileno=descriptors[0]))
    become(request, descriptors)
    if "script" in request:
        runpy.run_path(request["script"], run_name="__main__")
    elif "module" in request:
        runpy.run_module(request["module"], run_name="__main__", alter_sys=True)
    else:
        sys.modules["__main__"] = program = types.ModuleType("__main__")
        exec(request["code"], vars(program))
