"""The request that is drafted from an app's OpenAPI document."""

import json

import pytest

from buildkit.checks.smoke.app.openapi import draft
from buildkit.matrix.model import Request

NODE = {"$ref": "#/components/schemas/Node"}
FIELDS = {"texts": {"type": "array", "items": {"type": "string"}}, "mode": {"enum": ["fast"]}, "next": NODE}
SCHEMAS = {"Node": {"type": "object", "properties": FIELDS, "required": ["texts", "mode"]}}
PARAMETERS = [
    {"name": "model", "in": "path", "required": True, "schema": {"type": "string", "examples": ["small"]}},
    {"name": "top", "in": "query", "required": True, "schema": {"type": "integer"}},
    {"name": "debug", "in": "query", "schema": {"type": "boolean"}},
]


def test_a_post_of_json_is_drafted_as_the_matrix_takes_it():
    body = {"content": {"application/json": {"schema": NODE}}}
    paths = {
        "/health": {"get": {}},
        "/upload": {"post": {"requestBody": {"content": {"multipart/form-data": {}}}}},
        "/embed/{model}": {"post": {"parameters": PARAMETERS, "requestBody": body}},
    }
    request = Request(**draft(json.dumps({"paths": paths, "components": {"schemas": SCHEMAS}}), "/api"))
    assert (request.path, json.loads(request.body)) == ("/api/embed/small?top=1", {"texts": ["text"], "mode": "fast"})


@pytest.mark.parametrize("text", ["", "<html>", "[]", '{"detail": "Not Found"}', '{"paths": {"/": {"post": 1}}}'])
def test_another_answer_gives_no_draft(text):
    assert draft(text, "/") is None
