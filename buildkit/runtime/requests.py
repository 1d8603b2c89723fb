"""Send an app's requests from inside its cluster."""

from collections.abc import Collection
from dataclasses import dataclass

from buildkit.matrix.plan.requests import PlannedRequest, excerpt, is_unrouted
from buildkit.runtime import payload
from buildkit.runtime.places import Place
from buildkit.util import tasks

NO_ANSWER = 0
_SECONDS_TO_START_PYTHON = 60


@dataclass(frozen=True)
class Answer:
    """What came back for a request."""

    request: PlannedRequest
    status: int
    text: str
    """The body; with `NO_ANSWER`, the reason."""

    @property
    def problem(self) -> str | None:
        """What is wrong with it, by the matrix's rules."""
        if self.status == NO_ANSWER:
            return f"{self.request} got no answer: {excerpt(self.text)}"
        return self.request.problem(self.status, self.text)


def send(
    place: Place, address: str, request: PlannedRequest, *, seconds: float, lag: float, early: Collection[int] = ()
) -> Answer:
    """Wait `seconds` for the answer. Serve's proxies learn a new route late, so for `lag` seconds it is sent again.

    That is also done after a status in `early`, which says that something else on the way is not ready yet.
    """
    answers = []

    def has_arrived() -> bool:
        status, text = payload.call(
            place,
            "requests.send",
            seconds + _SECONDS_TO_START_PYTHON,
            what=f"sending {request}",
            address=address,
            path=request.path,
            seconds=seconds,
            body=request.body,
            follows_redirects=request.follows_redirects,
        )
        answers.append(Answer(request, status, text))
        return status == request.status or not (status in early or is_unrouted(status, text))

    tasks.poll(has_arrived, lag, 1)
    return answers[-1]
