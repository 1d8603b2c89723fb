"""The keys that say how an image is tested, and an application's jobs."""

from typing import Any

from pydantic import Field

from buildkit.matrix import values as v
from buildkit.matrix.section import Section
from buildkit.matrix.values import Many


class FromEnv(Section):
    """A value that is taken from the environment in which the tests are started."""

    from_env: v.Variable = Field(description="The name of the variable.")


class Test(Section):
    """Settings for tests alone. None of them enters the image, its labels or a deploy file."""

    env: dict[v.Variable, FromEnv | v.Value] = Field({}, description="Environment variables that only tests get.")
    skip_imports: Many[v.Line] = Field((), description="Modules that the smoke test does not import.")


class Request(Section):
    """An HTTP request to a Serve application, and the answer that it must get."""

    path: v.UrlPath = Field("/", description="The path, with its query.")
    body: Any = Field(None, description="JSON to POST, as text or as YAML. Without it, the request is a GET.")
    status: int | None = Field(None, ge=100, le=599, description="The status of the answer.")
    contains: str | None = Field(None, description="A text that the answer must contain.")


class AppTest(Test):
    """The same for an application, which can also be sent requests."""

    requests: Many[Request] = Field((), description="The default is a GET of each route prefix.")


class Job(Section):
    """A batch job that runs in an application's image."""

    entrypoint: v.Line = Field(min_length=1, description="The command of its RayJob.")
    test: v.Line | None = Field(None, description="The command that the smoke test submits.")
