"""Projects made from uv's settings, by a seeded choice. Our lock must equal what `uv sync` installs, or refuse."""

import hashlib
import json
import random
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import distributions

import pytest
import tomli_w

from buildkit.errors import BadInput
from buildkit.lock.python import indexes, sources
from buildkit.project import locations
from buildkit.util.arch import MACHINE
from tests.support.packages import Index, put, wheel
from tests.support.projects import entries_of, lock_packages, plan, pyproject, sdist_that_runs, uv


def wheels(place, *specs):
    """Each wheel's module says which index it is from."""
    found = {}
    for spec in specs:
        name, version, *requires = spec.split()
        for machine in ("x86_64", "aarch64") if name == "torch" else (None,):
            found |= wheel(name, version, *requires, machine=machine, code=f"# {place}")
    return found


@dataclass
class Case:
    servers: dict
    dependencies: list = field(default_factory=lambda: ["ray==2.61.0"])
    uv: dict = field(default_factory=lambda: {"index": [], "sources": {}})
    uv_toml: dict = field(default_factory=dict)
    extras: dict = field(default_factory=dict)
    groups: dict = field(default_factory=dict)
    entry: dict = field(default_factory=dict)
    tree: dict = field(default_factory=dict)

    def index(self, name, **keys):
        url = f"{self.servers[name].url}/links/" if keys.get("format") else self.servers[name].url
        self.uv["index"].append({"name": name, "url": url, **keys})

    def torch_from(self, **by_index):
        self.uv["sources"]["torch"] = [{"index": name, **condition} for name, condition in by_index.items()]
        for name in by_index:
            self.index(name, explicit=True)


def cpu_off_linux_and_cuda_on_linux(case, _):
    case.dependencies.append("torch")
    case.torch_from(cpu={"marker": "sys_platform != 'linux'"}, cuda={"marker": "sys_platform == 'linux'"})


def cpu_for_macos_alone(case, _):
    case.dependencies.append("torch")
    case.torch_from(cpu={"marker": "sys_platform == 'darwin'"})


def cuda_for_x86_alone(case, _):
    case.dependencies.append("torch")
    case.torch_from(cuda={"marker": "platform_machine == 'x86_64'"})


def conflicting_extras(case, chance):
    case.extras |= {"cpu": ["torch"], "cu128": ["torch"]}
    case.uv["conflicts"] = [[{"extra": "cpu"}, {"extra": "cu128"}]]
    case.torch_from(cpu={"extra": "cpu"}, cuda={"extra": "cu128"})
    case.entry["project_extras"] = [chance.choice(["cpu", "cu128"])]


def x86_alone(case, _):
    case.uv["environments"] = ["sys_platform == 'linux' and platform_machine == 'x86_64'"]


def excluded(case, _):
    case.dependencies.append("vision")
    case.uv["exclude-dependencies"] = ["opencv"]


def flat_index(case, chance):
    case.dependencies.append("paged")
    case.index("flat", format="flat", explicit=chance.random() < 0.5)
    case.uv["sources"]["paged"] = {"index": "flat"}


def find_links(case, chance):
    case.dependencies.append("linked")
    case.tree |= {f"wheels/{name}": data for name, data in wheels("folder", "linked 1.0").items()}
    case.uv["find-links"] = [chance.choice(["wheels", f"{case.servers['links'].url}/links/"])]


def build_settings(case, _):
    case.dependencies.append("kernel")
    case.uv["extra-build-dependencies"] = {"kernel": ["helper"]}
    case.uv["extra-build-variables"] = {"kernel": {"SKIP_CUDA": "TRUE"}}


def dependency_metadata(case, _):
    case.dependencies.append("liar")
    case.uv["dependency-metadata"] = [{"name": "liar", "version": "1.0", "requires-dist": ["helper"]}]


def override(case, chance):
    case.dependencies += ["strict", "lib>=2"]
    scoped = {"package": {"name": "strict"}, "dependencies": ["lib>=2"]}
    case.uv["override-dependencies"] = [chance.choice([scoped, "lib>=2"]), "click==7.0"]


def private_index(case, chance):
    case.dependencies.append("acme")
    url, way = case.servers["team"].url, chance.choice(["uv.toml", "extra-index-url", "index"])
    if way == "uv.toml" and not case.uv["index"] and len(case.uv) == 2:
        case.uv_toml["index"] = [{"name": "team", "url": url}]
    elif way == "index":
        case.index("team")
    else:
        case.uv["extra-index-url"] = [url]


def group(case, _):
    case.groups |= {"prod": ["helper", {"include-group": "more"}], "more": ["tool"], "dev": ["opencv"]}
    case.entry["project_groups"] = ["prod"]


FOR_TORCH = [cpu_off_linux_and_cuda_on_linux, cpu_for_macos_alone, cuda_for_x86_alone, conflicting_extras]
OTHERS = [excluded, flat_index, find_links, build_settings, dependency_metadata, override, group]


@pytest.fixture
def servers(public):
    public.files |= wheels("public", "torch 2.8.0", "torch 2.9.0", "vision 1.0 opencv", "opencv 1.0", "helper 1.0")
    public.files |= wheels("public", "liar 1.0 absent", "strict 1.0 lib<2", "lib 1.0", "lib 2.0", "tool 1.0")
    public.files |= wheels("public", "acme 99.0", "acme-core 99.0", "paged 99.0")
    public.files |= sdist_that_runs("kernel", "1.0", "import helper; assert os.environ['SKIP_CUDA'] == 'TRUE'")
    contents = {
        "cpu": ("torch 2.8.0+cpu",),
        "cuda": ("torch 2.8.0+cu128 helper",),
        "team": ("acme 1.0 acme-core", "acme-core 1.0"),
        "flat": ("paged 1.0",),
        "links": ("linked 1.0",),
    }
    with ExitStack() as stack:
        own = {name: stack.enter_context(Index(wheels(name, *specs))) for name, specs in contents.items()}
        yield own | {"public": public}


def installed_by_uv(folder, case, arch):
    """name -> (version, the index that it is from); None if uv refuses."""
    options = [f"--extra={name}" for name in case.entry.get("project_extras", ())]
    options += [f"--group={name}" for name in case.entry.get("project_groups", ())]
    options += ["--frozen", "--no-default-groups", f"--python-platform={MACHINE[arch]}-manylinux_2_36"]
    place = folder.with_name(arch)
    done = uv(folder, "sync", *options, env={"UV_PROJECT_ENVIRONMENT": str(place)}, status=None)
    if done.returncode:
        assert "environments" in done.stderr, done.stderr
        return None
    (site,) = place.glob("lib/python*/site-packages")
    return {
        each.name: (each.version, (site / f"{each.name.replace('-', '_')}.py").read_text()[2:] or "public")
        for each in distributions(path=[str(site)])
    }


def locked_by_us(folder, case, lock, arch):
    """The same, by what the builder is told. That place must have each file that the lock allows."""
    project, image = plan(folder, **case.entry)
    mirror = project.mirrors.python
    secret = json.loads(indexes.secret(sources.all_wanted(folder, image.ray, image.project, mirror), mirror))
    by_name = {index["name"]: index["url"] for index in secret["indexes"]}
    by_key = {locations.key(url): url for url in secret["links"]}
    found = {}
    for name, entry in entries_of(lock, arch).items():
        if "file" in entry.origin:
            place, offered = "folder", [(folder / entry.origin["file"]).read_bytes()]
        else:
            url = by_key[entry.origin["links"]] if "links" in entry.origin else by_name[entry.origin.get("index", "")]
            place = next(key for key, server in case.servers.items() if url.startswith(server.url))
            offered = case.servers[place].files.values()
        assert entry.hashes and set(entry.hashes) <= {hashlib.sha256(data).hexdigest() for data in offered}, name
        found[name] = (entry.version, place)
    assert found.pop("pip")
    return found


def compare(folder, servers, features, chance):
    case = Case(servers)
    for feature in features:
        feature(case, chance)
    if case.uv_toml:
        put(folder, {"uv.toml": tomli_w.dumps(case.uv_toml)})
        del case.uv["index"]
    put(folder, {"pyproject.toml": pyproject(case.dependencies, case.uv, case.extras, case.groups), **case.tree})
    uv(folder, "lock")
    expected = {arch: installed_by_uv(folder, case, arch) for arch in MACHINE}
    if None in expected.values():
        case.entry["architectures"] = ["amd64"]
    for has_lock in (True, False):
        if not has_lock:
            (folder / "uv.lock").unlink()
        if None in expected.values():
            with pytest.raises(BadInput, match=r"environments of .* do not include Linux on aarch64"):
                lock_packages(folder, **case.entry | {"architectures": list(MACHINE)})
        lock = lock_packages(folder, **case.entry)
        for arch in filter(expected.get, MACHINE):
            assert locked_by_us(folder, case, lock, arch) == expected[arch], (arch, has_lock)


def mixture(seed):
    chance = random.Random(seed)
    features = [FOR_TORCH[seed % len(FOR_TORCH)], *(each for each in OTHERS if chance.random() < 0.5)]
    features += [each for each, odds in ((private_index, 0.6), (x86_alone, 0.15)) if chance.random() < odds]
    return features, chance


QUICK = 6


@pytest.mark.parametrize("seed", [*range(QUICK), *(pytest.param(n, marks=pytest.mark.long) for n in range(QUICK, 40))])
def test_our_lock_is_what_uv_installs(tmp_path, servers, seed):
    compare(tmp_path / "demo", servers, *mixture(seed))


def test_the_quick_seeds_leave_out_no_setting():
    assert {each for seed in range(QUICK) for each in mixture(seed)[0]} >= {*FOR_TORCH, *OTHERS, private_index}


def test_an_index_in_uv_toml_and_environments_for_one_cpu(tmp_path, servers):
    class First(random.Random):
        def choice(self, options):
            return options[0]

    compare(tmp_path / "demo", servers, [private_index, x86_alone], First())
    assert (tmp_path / "demo/uv.toml").exists()
    assert not [name for name in servers["public"].asked if name.startswith("acme")]
