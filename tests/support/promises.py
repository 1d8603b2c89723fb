"""What the manuals of the releases show, and so what later releases must keep."""

from ruamel.yaml import YAML

from tests.support.tools import ROOT


def _joined(earlier, added):
    if isinstance(earlier, list):
        return earlier + added
    return earlier | {key: _joined(earlier[key], each) if key in earlier else each for key, each in added.items()}


MANUAL = _joined(*(YAML(typ="safe").load(ROOT / f"tests/data/manual-{each}.yaml") for each in ("65945cb", "0.3.0")))


def keys_of(value, above=""):
    """The dotted path of each key in a JSON document."""
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each, above)}
    if not isinstance(value, dict):
        return set()
    return {path for key, each in value.items() for path in (above + key, *keys_of(each, f"{above}{key}."))}


def missing_keys(command, *documents):
    return set(MANUAL["json_keys"][command]) - keys_of(list(documents))
