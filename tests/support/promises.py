"""What the manual of an earlier release shows, and so what later releases must keep."""

from ruamel.yaml import YAML

from tests.support.tools import ROOT

MANUAL = YAML(typ="safe").load(ROOT / "tests/data/manual-65945cb.yaml")


def keys_of(value, above=""):
    """The dotted path of each key in a JSON document."""
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each, above)}
    if not isinstance(value, dict):
        return set()
    return {path for key, each in value.items() for path in (above + key, *keys_of(each, f"{above}{key}."))}


def missing_keys(command, *documents):
    return set(MANUAL["json_keys"][command]) - keys_of(list(documents))
