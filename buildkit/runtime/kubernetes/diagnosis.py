"""Why a workload is not up: what it waits for, whether waiting can help, and what to tell the user."""

import re

from buildkit.matrix.plan.requests import excerpt
from buildkit.runtime.kubernetes.kubectl import Kubectl, Object
from buildkit.runtime.kubernetes.view import View, is_ready, label, name_of
from buildkit.runtime.logs import plain_lines

_NEVER_STARTS = ("InvalidImageName", "ErrImageNeverPull", "ImagePullBackOff")
_PROBE_LACKS_PROGRAM = re.compile(r"probe (failed|errored).*(command not found|executable file not found)", re.S)
_LACKS_OBJECT = re.compile(r'(configmap|secret) "[^"]*" not found|couldn\'t find key')
# The first of these that a log has. Ray's C++ marks its fatal line with a C, and then says much more.
_TELLING_LINES = (
    re.compile(r"^\[[\d\- :,]+ C "),
    re.compile(r"\b\w+(Error|Exception)\b: |exec format error|command not found|^panic: "),
    re.compile(r"(?i)\b(error|fatal|failed)\b"),
    re.compile(r"\w"),
)


def _containers(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _crash(container: Object) -> Object | None:
    """How it ended, if it is down after an error."""
    state = container.get("state", {})
    before = container.get("lastState", {}).get("terminated") if "waiting" in state else None
    ended: Object | None = state.get("terminated") or before
    return ended if ended and ended["exitCode"] else None


def _is_lost(pod: Object) -> bool:
    """One crash is forgiven, as on a real cluster."""
    if pod.get("status", {}).get("phase") == "Failed":
        return label(pod, "ray.io/node-type") is not None  # a Job tries its own Pods again
    return any(
        (_crash(each) and each["restartCount"])
        or each.get("state", {}).get("waiting", {}).get("reason") in _NEVER_STARTS
        for each in _containers(pod)
    )


def is_hopeless(view: View, *, can_grow: bool) -> bool:
    """Whether no waiting will help. A cluster that `can_grow` may yet get a node for a Pod that has none."""
    pending = {pod["metadata"]["uid"] for pod in view.pods if not pod["spec"].get("nodeName")}
    for event in view.warnings:
        reason, message = event.get("reason", ""), event.get("message", "")
        if reason.startswith("InvalidRay") or _PROBE_LACKS_PROGRAM.search(message):
            return True
        if reason in ("Failed", "FailedMount") and event.get("count", 1) >= 4 and _LACKS_OBJECT.search(message):
            return True
        if (
            not can_grow
            and event["involvedObject"]["uid"] in pending
            and re.search("didn't match|Insufficient|(?i:persistentvolumeclaim)", message)
        ):
            return True
    return any(map(_is_lost, view.pods))


def telling_line(log: str) -> str:
    """The line of a log that most likely says what went wrong."""
    lines = plain_lines(log)
    for pattern in _TELLING_LINES:
        if matching := list(filter(pattern.search, lines)):
            return matching[-1][:400]
    return ""


def _state(container: Object) -> str:
    if ended := _crash(container):
        return "was OOM-killed" if ended.get("reason") == "OOMKilled" else f"ended with status {ended['exitCode']}"
    waiting = container.get("state", {}).get("waiting")
    return f"waits ({waiting.get('reason')})" if waiting else "is not ready"


def log_line(kubectl: Kubectl, pod: Object, container: str, *, previous: bool = False) -> str:
    """The telling line of a container's log, as a sentence to add; empty if it has none."""
    done = kubectl.call("logs", name_of(pod), f"--container={container}", "--tail=400", f"--previous={previous}")
    line = telling_line(done.stdout) if done.code == 0 else ""
    return f" Log: {line}" if line else ""


def _events(view: View, about: Object) -> str:
    own = [event for event in view.warnings if event["involvedObject"]["uid"] == about["metadata"]["uid"]]
    said = dict.fromkeys(
        f"{each.get('reason')}: {' '.join(plain_lines(each.get('message', '')))[:300]}" for each in own
    )
    return "".join(f" Event {event.rstrip('.')}." for event in list(said)[-3:])


def explain(kubectl: Kubectl, view: View) -> str:
    """The Pod that is at fault, its events, and the line of its log that matters."""
    owners = dict.fromkeys(_events(view, each) for each in (view.resource, *view.clusters))
    unwell = [pod for pod in view.pods if not is_ready(pod) and pod.get("status", {}).get("phase") != "Succeeded"]
    if not unwell:
        return ("Its Pods are well." if view.pods else "The operator made no Pod.") + "".join(owners)
    pod = max(unwell, key=lambda each: (_is_lost(each), bool(_events(view, each)), each is view.head))
    waiting = [each for each in _containers(pod) if not each.get("ready")]
    if not waiting:
        return f"The Pod {name_of(pod)} has not started.{_events(view, pod)}"
    container = next(filter(_crash, waiting), waiting[0])
    previous = bool(_crash(container)) and "waiting" in container["state"]
    log = log_line(kubectl, pod, container["name"], previous=previous)
    return f"In the Pod {name_of(pod)}, {container['name']} {_state(container)}.{_events(view, pod)}{log}"


def _awaited_of_pod(view: View, pod: Object) -> str:
    name, status = name_of(pod), pod.get("status", {})
    warnings = [event for event in view.warnings if event["involvedObject"].get("uid") == pod["metadata"]["uid"]]
    said = f" ({excerpt(warnings[-1].get('message', ''))})" if warnings else ""
    if not pod["spec"].get("nodeName"):
        return f"a node for the Pod {name}{said}"
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if not container.get("ready"):
            if "running" not in container.get("state", {}):
                return f"{container['name']} to start in the Pod {name}{said}"
            if container in status.get("initContainerStatuses", ()):
                return f"{container['name']} to finish in the Pod {name}"
            return f"{container['name']} to pass its probe in the Pod {name}"
    return f"the Pod {name} to start{said}"


def _awaited_of_serve(view: View) -> str | None:
    for key in ("pendingServiceStatus", "activeServiceStatus"):
        for name, application in view.status.get(key, {}).get("applicationStatuses", {}).items():
            if application.get("status") != "RUNNING":
                parts = application.get("serveDeploymentStatuses", {}).values()
                said = next((part["message"] for part in parts if part.get("message")), application.get("status", ""))
                return f"Serve to deploy {name} ({excerpt(said)})"
    return None


def awaited(view: View) -> str:
    """The first thing that is missing. A worker of a RayService is ready only once Serve has deployed to it."""
    if not view.pods:
        said = f" ({excerpt(view.warnings[-1].get('message', ''))})" if view.warnings else ""
        return f"the operator to make its Pods{said}"
    if view.head and not is_ready(view.head):
        return _awaited_of_pod(view, view.head)
    unready = [pod for pod in view.pods if not is_ready(pod) and pod.get("status", {}).get("phase") != "Succeeded"]
    unplaced = [pod for pod in unready if not pod["spec"].get("nodeName")]
    if not unplaced and (serve := _awaited_of_serve(view)):
        return serve
    if unready:
        return _awaited_of_pod(view, (unplaced or unready)[0])
    if view.resource["kind"] == "RayJob":
        return f"the job to end ({view.status.get('jobStatus') or 'not submitted yet'})"
    if view.resource["kind"] == "RayService":
        return "Serve to report that its applications are running"
    return f"the number of workers to change from {len(view.workers)}"
