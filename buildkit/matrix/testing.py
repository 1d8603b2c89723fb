"""The keys that say how an image is tested, and an application's jobs."""

import json
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from buildkit.matrix import values as v
from buildkit.matrix.section import Section
from buildkit.matrix.values import Many
from buildkit.util import yamlfile


def _as_json(body: Any) -> Any:
    """Text is sent as it is. A mapping or a list becomes JSON."""
    return json.dumps(yamlfile.typed(body), allow_nan=False) if isinstance(body, dict | list) else body


Body = Annotated[str, BeforeValidator(_as_json), WithJsonSchema({"type": ["string", "object", "array"]})]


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
    body: Body | None = Field(None, description="JSON to POST, as text or as YAML. Without it, the request is a GET.")
    status: int | None = Field(None, ge=100, le=599, description="The answer's status. The default is any below 400.")
    contains: str | None = Field(None, description="A text that the answer must contain.")


class AppTest(Test):
    """The same for an application, which can also be sent requests."""

    requests: Many[Request] = Field((), description="The default is a GET of each route prefix.")


class Job(Section):
    """A batch job that runs in an application's image."""

    entrypoint: v.Line = Field(min_length=1, description="The command of its RayJob.")
    test: v.Line | None = Field(None, description="The command that the smoke test submits.")
