"""What a resource that is not ready yet is waiting for, in words for the progress line."""

from buildkit.checks.e2e.kubectl import Object
from buildkit.checks.e2e.view import View, is_ready, name_of
from buildkit.matrix.plan.requests import excerpt


def _pod(view: View, pod: Object) -> str:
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


def _serve(view: View) -> str | None:
    for key in ("pendingServiceStatus", "activeServiceStatus"):
        for name, application in view.status.get(key, {}).get("applicationStatuses", {}).items():
            if application.get("status") != "RUNNING":
                parts = application.get("serveDeploymentStatuses", {}).values()
                said = next((part["message"] for part in parts if part.get("message")), application.get("status", ""))
                return f"Serve to deploy {name} ({excerpt(said)})"
    return None


def describe(view: View) -> str:
    """The first thing that is missing. A worker of a RayService is ready only once Serve has deployed to it."""
    if not view.pods:
        said = f" ({excerpt(view.warnings[-1].get('message', ''))})" if view.warnings else ""
        return f"the operator to make its Pods{said}"
    if view.head and not is_ready(view.head):
        return _pod(view, view.head)
    unready = [pod for pod in view.pods if not is_ready(pod) and pod.get("status", {}).get("phase") != "Succeeded"]
    unplaced = [pod for pod in unready if not pod["spec"].get("nodeName")]
    if not unplaced and (serve := _serve(view)):
        return serve
    if unready:
        return _pod(view, (unplaced or unready)[0])
    if view.resource["kind"] == "RayJob":
        return f"the job to end ({view.status.get('jobStatus') or 'not submitted yet'})"
    if view.resource["kind"] == "RayService":
        return "Serve to report that its applications are running"
    return f"the number of workers to change from {len(view.workers)}"
