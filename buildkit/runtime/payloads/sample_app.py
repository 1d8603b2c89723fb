"""The Serve application for an image that has none of its own."""

import platform

from fastapi import FastAPI  # type: ignore[import-not-found]
from ray import serve

api = FastAPI()


@serve.deployment
@serve.ingress(api)
class Machine:
    """Answers with its node's machine type."""

    @api.get("/")  # type: ignore[untyped-decorator]
    def machine(self) -> str:
        """The one route."""
        return platform.machine()


app = Machine.bind()  # type: ignore[attr-defined]
