"""A lock asks an index as seldom as it can, and no earlier answer decides it."""

import platform
from dataclasses import replace

from buildkit.lock.python.resolver import Resolver
from tests.support.packages import wheel

NO_PINS = {"amd64": {}, "arm64": {}}


def resolver_for(index, **fields):
    return Resolver("demo", platform.python_version(), "2.36", {"UV_DEFAULT_INDEX": index.url}, **fields)


def solved(resolver, *lines):
    solution = resolver.solve(dict.fromkeys(NO_PINS, lines), NO_PINS, None)
    return {arch: {name: choice.version for name, choice in own.items()} for arch, own in solution.items()}


def test_a_page_is_read_once_for_both_architectures_and_all_images_but_anew_in_each_run(public):
    resolver = resolver_for(public)
    assert solved(resolver, "web") == solved(replace(resolver, image="other"), "web")
    assert public.asked.count("web") == 1
    public.files |= wheel("web", "3.0")
    assert solved(resolver_for(public), "web") == {"amd64": {"web": "3.0"}, "arm64": {"web": "3.0"}}


def test_a_package_of_the_second_architecture_alone_is_not_taken_from_an_earlier_page(public):
    lines = ["click", "web; platform_machine == 'aarch64'"]
    assert solved(resolver_for(public), *lines)["arm64"]["web"] == "2.0"
    public.files |= wheel("web", "3.0")
    assert solved(resolver_for(public), *lines)["arm64"]["web"] == "3.0"


def test_an_architecture_that_may_differ_does_not_step_down_to_the_version_that_is_cached(public):
    lines = ["web<2; platform_machine == 'x86_64'", "web; platform_machine == 'aarch64'"]
    assert solved(resolver_for(public, may_differ={"web"}), *lines) == {
        "amd64": {"web": "1.0"},
        "arm64": {"web": "2.0"},
    }
