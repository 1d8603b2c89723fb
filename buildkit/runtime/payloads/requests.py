"""Send requests, as a client that is no part of the cluster."""

from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import quote, urljoin

LARGEST_ANSWER = 16 << 20
MOST_REDIRECTS = 10


def send(
    address: str, path: str, seconds: float, body: Any = None, follows_redirects: bool = True, token: str = ""
) -> tuple[int, str]:
    """Return the status and text of the answer to a GET, or with a body to a POST of JSON. Status 0 is no answer.

    Redirects are followed only within `address`. FastAPI sends one for a path that lacks its last slash.
    """
    origin = f"http://{address}"
    url = origin + quote(path, safe="/?&=%:@!$'()*+,;")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    for _ in range(MOST_REDIRECTS):
        connection, target = HTTPConnection(address, timeout=seconds), url.removeprefix(origin)
        try:
            if body is None:
                connection.request("GET", target, None, headers)
            else:
                connection.request("POST", target, body.encode(), {**headers, "Content-Type": "application/json"})
            answer = connection.getresponse()
            text = answer.read(LARGEST_ANSWER).decode(errors="replace")
        except (OSError, HTTPException) as error:
            return 0, f"{type(error).__name__}: {error}"
        finally:
            connection.close()
        url = urljoin(url, answer.getheader("Location", ""))
        if not (follows_redirects and answer.status in (301, 302, 303, 307, 308) and url.startswith(f"{origin}/")):
            return answer.status, text
        body = body if answer.status in (307, 308) else None
    return 0, "it redirects without end"


def ask_gcs(address: str, seconds: float, token: str = "") -> str:
    """Return the gRPC status of the call with which every driver and node begins."""
    import grpc  # type: ignore[import-untyped]

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")
        try:
            call(b"", timeout=seconds, metadata=[("authorization", f"Bearer {token}")] if token else [])
        except grpc.RpcError as error:
            return str(error.code().name)
    return "OK"
