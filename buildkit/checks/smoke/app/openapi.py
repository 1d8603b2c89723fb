"""Draft a request for the matrix from an app's OpenAPI document, such as the one that FastAPI serves."""

import json
import re
from typing import Any
from urllib.parse import urlencode

_PLAIN = {"string": "text", "integer": 1, "number": 1.0, "boolean": True}
_DEEPEST = 8


def _sample(schema: Any, document: Any, depth: int = 0) -> Any:
    """Return a value that fits a schema: its own example if it has one, and else the least that it requires."""
    if depth > _DEEPEST:
        return None
    if "$ref" in schema:
        return _sample(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document, depth + 1)
    stated = [*schema.get("examples", ()), *(schema.get(key) for key in ("example", "default", "const"))]
    for value in (*stated, *schema.get("enum", ())):
        if value is not None:
            return value
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return _sample(choices[0], document, depth + 1)
    if schema.get("type") == "array":
        return [_sample(schema.get("items", {}), document, depth + 1)]
    if schema.get("type") == "object":
        fields = schema.get("properties", {})
        return {name: _sample(fields.get(name, {}), document, depth + 1) for name in schema.get("required", ())}
    return _PLAIN.get(schema.get("type"), "text")


def _request(path: str, method: str, operation: Any, document: Any) -> dict[str, Any] | None:
    """The matrix can state a GET, or a POST of JSON."""
    content = operation.get("requestBody", {}).get("content")
    if content and "application/json" not in content:
        return None
    required = [each for each in operation.get("parameters", ()) if each.get("required")]
    values = {each["name"]: _sample(each.get("schema", {}), document) for each in required}
    query = urlencode({each["name"]: values[each["name"]] for each in required if each["in"] == "query"}, doseq=True)
    path = re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], "text")), path)
    request: dict[str, Any] = {"path": f"{path}?{query}" if query else path}
    if method == "post":
        body = _sample(content["application/json"].get("schema", {}), document) if content else {}
        request["body"] = body if isinstance(body, dict | list) else json.dumps(body)
    return request


def draft(text: str, prefix: str) -> dict[str, Any] | None:
    """Return an entry for `test.requests`, or None if the text offers none. A POST is likelier to be the app's work."""
    try:
        document = json.loads(text)
        drafts = (
            _request(prefix.rstrip("/") + path, method, operations[method], document)
            for method in ("post", "get")
            for path, operations in document["paths"].items()
            if method in operations
        )
        return next(filter(None, drafts), None)
    except (ValueError, LookupError, TypeError, AttributeError):  # An app may serve anything at that path.
        return None
