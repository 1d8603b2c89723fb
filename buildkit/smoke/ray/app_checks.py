"""An application's own Serve entry point, deployed as a RayService deploys it."""

import json
import threading

from buildkit.results import Verdict, check, failed, passed, skipped
from buildkit.smoke.lab import last_words
from buildkit.smoke.ray.node_checks import ClusterMember

_ONE_AT_A_TIME = threading.Lock()  # both architectures deploy it at /, in one cluster


@check(
    "app-serves",
    "Read the logs under serve/ in Ray's session folder. The test has no network and no GPU. "
    "If the application does not take GET /, say what it takes:  serve_request: {path: /predict, body: '{}'}",
)
def app_serves(member: ClusterMember) -> Verdict:
    labels = member.loaded.scanned.labels
    if not (import_path := labels.get("io.ray-buildkit.serve")):
        return skipped("the image names no Serve application of its own")
    named = labels.get("io.ray-buildkit.serve.request")
    request = {"path": "/", "body": None} | json.loads(named or "{}")
    with _ONE_AT_A_TIME:
        answer = member.drive("own_app", member.node.container.address, import_path, json.dumps(request), seconds=180)
    if "problem" in answer:
        return failed(f"{import_path} did not deploy: {last_words(answer['problem'], 4)}")
    asked = f"{'POST' if request['body'] else 'GET'} {request['path']}"
    detail = f"{import_path} ran on {member.machine}, and answered {asked} with {answer['status']}: {answer['body']}"
    # An application need have no route at /, so there any answer but a crash shows that it runs.
    return (passed if answer["status"] < (400 if named else 500) else failed)(detail)
