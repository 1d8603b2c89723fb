"""`check` knows the options that Ray's own `ray start` has, and their types."""

import json

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.kuberay.check.releases import NEWEST, Span
from buildkit.kuberay.check.rules.start_params import CHOICES, OPTIONS, SPANS
from buildkit.runtime.lab import Lab
from tests.support.builds import RAY

PROGRAM = """
import json
from ray.scripts.scripts import start
def kind(option):
    if option.is_flag or option.count:
        return "flag"
    return sorted(option.type.choices) if option.type.name == "choice" else option.type.name.replace("loads", "json")
print("OPTIONS", json.dumps({name[2:]: kind(each) for each in start.params for name in each.opts if name[:2] == "--"}))
"""
KNOWN = {
    name: sorted(CHOICES[name]) if kind == "choice" else kind
    for name, kind in OPTIONS.items()
    if NEWEST in SPANS.get(name, Span())
}


def test_the_options_are_those_of_ray(released, engine, native, tmp_path):
    (source,) = lookup.in_store(released.project, f"{RAY}-{native}")
    with Lab(engine, tmp_path) as lab:
        container = lab.run(lab.load(ScannedImage(source)), "options", ["python", "-c", PROGRAM])
        container.finish(120)
        assert json.loads(container.logs().partition("OPTIONS")[2].splitlines()[0]) == KNOWN
