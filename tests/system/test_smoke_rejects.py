"""Each check of a running Ray image, against an image that it must reject."""

from pathlib import Path

import pytest

from buildkit.checks.audit import ScannedImage, lookup
from buildkit.checks.smoke import operator
from buildkit.checks.smoke.ray import init_checks, node_checks, shell_checks
from buildkit.checks.smoke.ray.node_checks import ClusterMember
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.kuberay.pods import RAYLET_PROBE
from buildkit.matrix.model import Contents, OwnCheck
from buildkit.registry.registry import Registries
from buildkit.runtime.lab import LAST_TESTED, Lab
from buildkit.runtime.nodes import Cluster, RayNode
from buildkit.util import tasks
from tests.support import images
from tests.support.builds import built, without_qemu
from tests.support.tools import ROOT, cli, cli_json, failed, run

SITE = "opt/ray/lib/python3.12/site-packages"
SYSTEM_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
LAUNCHER = (ROOT / "buildkit/recipes/steps/launcher.py").read_text()
MISBEHAVING = """
import os, platform, sys
is_worker = "default_worker" in str(sys.orig_argv)
if is_worker or "machine" in sys.orig_argv[-1] and "submit" not in sys.orig_argv:
    platform.machine = lambda: "riscv64"
if is_worker and os.environ.get("CORRUPT"):
    import ray._private.serialization as serialization
    original = serialization.SerializationContext._deserialize_object
    def zeroed(*arguments, **options):
        value = original(*arguments, **options)
        return bytes(len(value)) if isinstance(value, bytes) and len(value) > 1 << 20 else value
    serialization.SerializationContext._deserialize_object = zeroed
"""


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rejected(reference, *options):
    return failed(cli_json("smoke", "--image", reference, *options, status=1)["results"])


def launcher(before):
    return {"opt/ray/bin/ray": LAUNCHER.replace("import sys\n", f"import os, sys\n{before}\n", 1)}


def test_an_x86_library_in_an_arm64_image(released):
    results = cli_json(
        "smoke", "--image", released.variant("arm64", {f"{SITE}/fast.so": images.elf("amd64", 3)}), status=1
    )["results"]
    assert list(failed(results)) == ["elf-machine"]
    assert {result["mode"] for result in results} == {"static"}


@pytest.mark.long
def test_a_login_shell_that_forgets_the_users_name(released, native):
    found = rejected(released.variant(native, {"etc/profile.d/anonymous.sh": "unset USER\n"}))
    assert list(found) == ["restricted"]
    assert "getpass.getuser() fails in a login shell" in found["restricted"]


def test_bytecode_stripped(released, native):
    half = images.scanned(released.project.store, released.half(native))
    caches = {path.partition("__pycache__")[0] for path, _ in half.fs.files(f"/{SITE}/ray") if "__pycache__" in path}
    assert list(rejected(released.variant(native, {f"{folder}.wh.__pycache__": "" for folder in caches}))) == [
        "bytecode"
    ]


@pytest.mark.parametrize("defect", ["loader", "glibc"])
def test_an_entrypoint_that_cannot_load(released, native, defect):
    bash = released.read(native, "bash")
    changed = (
        bash.replace(b"/ld-linux-", b"/ld-other-") if defect == "loader" else bash.replace(b"GLIBC_2.34", b"GLIBC_2.99")
    )
    found = failed(
        cli_json("audit", released.variant(native, {"tool": changed}, Entrypoint=["/tool"]), status=1)["results"]
    )
    assert list(found) == ["entrypoint"]
    assert ("needs the loader" if defect == "loader" else "GLIBC_2.99") in found["entrypoint"]


@pytest.mark.parametrize(
    ("members", "settings", "checks"),
    [
        ({"usr/bin/.wh.wget": ""}, {}, ["wget"]),
        ({"etc/profile.d/.wh.ray.sh": ""}, {}, ["path-login-shell"]),
        ({}, {"Env": [SYSTEM_PATH]}, ["path-shell", "path-exec"]),
        ({f"{SITE}/.wh.starlette": ""}, {}, ["cli-commands"]),
    ],
    ids=["no wget", "PATH by ENV only", "PATH by profile only", "serve without starlette"],
)
def test_what_kuberay_cannot_start_or_probe(released, native, members, settings, checks):
    assert list(rejected(released.variant(native, members, **settings), "--junit", "smoke.xml")) == checks
    assert Path("smoke.xml").read_text().count("<failure") == len(checks)


def bare_ray(folder, arch, python, pip="[]"):
    """The store and the image of Ray 2.48.0 with no extras."""
    project = built(
        folder, f"{{versions: 2.48.0, python: {python}, extras: [], pip: {pip}}}", top=f"architectures: {arch}"
    )
    return project.store, project.receipts.all()[0].image


def test_bare_ray_and_a_click_that_breaks_the_cli(tmp_path, native, prefix):
    store, half = bare_ray(tmp_path, native, "3.10", "click==8.3.0")  # newer Pythons can copy click's sentinel
    found = rejected(images.push(store, f"{prefix}/ray:old", half))
    assert list(found) == ["default-extra", "cli-commands"]
    assert "Sentinel" in found["cli-commands"]


@pytest.mark.long
def test_halves_on_different_python_patches(released, tmp_path, native, foreign, prefix):
    store, half = bare_ray(tmp_path, native, "3.12.12")
    images.push(released.project.store, f"{prefix}/ray:half", released.half(foreign))
    mixed = images.push(store, f"{prefix}/ray:mixed", half, released.half(foreign))
    assert "3.12.12" in rejected(mixed)["halves-python"]


def test_a_head_that_dies_after_starting_and_a_greedy_health_check(released, native):
    later = "(until [ -S /tmp/ray/session_latest/sockets/raylet ]; do sleep 1; done; sleep 15; kill -9 $PPID) &"
    dies = f'if "--head" in sys.argv: os.system("{later}")'
    greedy = 'if "health-check" in sys.argv: ballast = b"x" * (300 << 20)'
    found = rejected(released.variant(native, launcher(f"{dies}\n{greedy}")))
    assert "node-start" not in found
    assert "the head ended" in found["node-stays-up"].replace(f"{native} ", "")
    assert "OOM-killed" in found["init-closed-port"]
    assert any("Ray runtime started" in log.read_text() for log in Path(".ray-buildkit/logs").rglob("*head.log"))


def test_a_health_check_that_crashes_once_warns_and_one_that_always_does_fails(released, engine, native, tmp_path):
    crashes = """
if "health-check" in sys.argv:
    os.mkdir(f"/dev/shm/try-{os.getpid()}")
    if sum(name.startswith("try-") for name in os.listdir("/dev/shm")) <= int(os.environ["CRASHES"]):
        print("heap trouble", flush=True)
        os.abort()
    sys.exit(":6379" not in sys.argv[-1])
"""
    candidate = lookup.in_registry(released.variant(native, launcher(crashes)), Contents(), Registries())[0]
    with Lab(engine, tmp_path) as lab:
        subject = lab.load(ScannedImage(candidate))
        cluster = Cluster(lab, patient=False)
        head = ClusterMember(subject, cluster, cluster.start(subject))
        for count, status in ((0, "passed"), (1, "warned"), (3, "failed")):
            cluster.env["CRASHES"] = str(count)
            for result in tasks.each(lambda check: check.run(head, "t", "native"), init_checks.INIT):
                assert result.status == status
                assert ("status 134" in result.detail) == ("heap trouble" in result.detail) == bool(count)


@pytest.mark.parametrize("live_status", [0, 1])
def test_an_emulated_health_check_is_judged_by_its_status_and_forked_only_when_right(
    released, engine, foreign, tmp_path, live_status
):
    members = {
        f"{SITE}/ray/__init__.py": "",
        **launcher(f'print("as process", os.getpid()); sys.exit({live_status} if ":6379" in sys.argv[-1] else 1)'),
    }
    candidate = lookup.in_registry(released.variant(foreign, members), Contents(), Registries())[0]
    with Lab(engine, tmp_path) as lab:
        subject, cluster = lab.load(ScannedImage(candidate)), Cluster(lab, patient=True)
        cluster.head = RayNode(lab.idle(subject, "head"), subject, True)
        head = ClusterMember(subject, cluster, cluster.head)
        closed, live = (check.run(head, "t", "emulated") for check in init_checks.INIT)
        lab.keep_logs()
    assert (closed.status, closed.metrics["peak_mib"] > 1) == ("passed", True)
    assert (live.status, "status 1" in live.detail) == (("failed", True) if live_status else ("passed", False))
    assert len(list(tmp_path.glob("*init-container.log"))) == 1 + live_status


def test_a_ray_that_lets_in_callers_with_no_token(released, engine, native, tmp_path):
    variant = released.variant(native, launcher('os.environ["RAY_AUTH_MODE"] = "disabled"'))
    with Lab(engine, tmp_path) as lab:
        subject = lab.load(ScannedImage(lookup.in_registry(variant, Contents(), Registries())[0]))
        cluster = Cluster(lab, patient=False)
        head = ClusterMember(subject, cluster, cluster.start(subject))
        assert head.node.wait_until_started() and head.node.probe(RAYLET_PROBE, 60)
        result = node_checks.token_auth.run(head, "t", "native")
    assert result.status == "failed"
    for door, answer in (("GCS", "OK"), ("dashboard", "status 400"), ("job agent", "status 400")):
        assert f"the {door} answered a caller with no token with {answer}" in result.detail


def test_only_the_last_tested_image_stays_in_the_engine(released, native):
    def ids(*options):
        return set(run("docker", "image", "ls", "--quiet", "--no-trunc", *options).stdout.split())

    others = ids() - ids(LAST_TESTED)
    for name in ("first", "second"):
        rejected(released.variant(native, {"usr/bin/.wh.wget": ""}, Labels={"name": name}))
        assert f'"name": "{name}"' in run("docker", "image", "inspect", f"{LAST_TESTED}:{native}").stdout
        assert ids() - ids(LAST_TESTED) == others


def test_an_image_starts_while_the_last_tested_with_its_layers_is_removed(released, engine, native, tmp_path):
    """A race in the engine, which only some rounds meet. The operator's image is the quickest to load."""
    store, parent = released.project.store, released.half(native, "operator-v0.1.0")
    for number in range(15):
        image = images.make(store, native, {"top": ""}, parent=parent, Labels={"round": str(number)})
        with Lab(engine, tmp_path) as lab:
            loaded = lab.load(images.scanned(store, image))
            with lab.keeping([loaded]):
                assert lab.start("manager", loaded.image, ["--help"]).finish(30).code == 0


def test_a_missing_emulator_is_the_machines_fault(released, foreign):
    with without_qemu(foreign):
        assert (
            "QEMU is not registered" in cli("smoke", "--image", released.variant(foreign, Labels={}), status=3).stderr
        )


def test_the_remaining_checks_reject_an_image_that_starts_but_misbehaves(released, engine, native, tmp_path):
    """One image with a defect for each check, and the checks run singly, since a smoke test stops at the first."""
    members = {
        "usr/local/bin/wget": '#!/bin/sh\ncase "$*" in *:8000*) ;; *) sleep 5.1 ;; esac; exec /usr/bin/wget "$@"\n',
        f"{SITE}/sitecustomize.py": MISBEHAVING,
        **launcher(
            'if "start" in sys.argv: open("/opt/ray/started", "w")\n'
            'if "health-check" in sys.argv: sys.exit(":6379" in sys.argv[-1])'
        ),
    }
    candidate = lookup.in_registry(released.variant(native, members), Contents(), Registries())[0]
    with Lab(engine, tmp_path) as lab:
        subject = lab.load(ScannedImage(candidate))
        cluster = Cluster(lab, patient=False)
        head = ClusterMember(subject, cluster, cluster.start(subject))
        assert node_checks.node_start.run(head, "t", "native").status == "passed"
        unstartable = ClusterMember(subject, cluster, cluster.start(subject, restricted=True))
        corrupting = ClusterMember(subject, cluster, cluster.start(subject, env={"CORRUPT": "1"}))
        assert corrupting.node.wait_until_started()
        shell = Shell(subject, head.node.container, lab.logs)
        cases = [
            *((check, head, "ms of KubeRay's 5 s") for check in node_checks.PROBES),
            *((check, head, "riscv64") for check in (node_checks.task, *node_checks.FULL)),
            (node_checks.restricted, head, "Read-only file system"),
            (node_checks.node_start, unstartable, "Read-only file system"),
            (node_checks.cross_arch, corrupting, "an object changed"),
            (init_checks.init_closed_port, head, "status 0"),
            (init_checks.init_live_head, head, "status 1"),
            (shell_checks.own(OwnCheck(name="a", imports="absent")), shell, "No module named 'absent'"),
            (shell_checks.own(OwnCheck(name="b", command="exit 7")), shell, "status 7"),
        ]
        results = tasks.each(lambda case: case[0].run(case[1], "t", "native"), cases, limit=6)
        assert [
            r for r, (_, _, said) in zip(results, cases, strict=True) if r.status != "failed" or said not in r.detail
        ] == []


def test_qemu_is_asked_for_a_cpu_model_before_it_is_told_to_use_it(released, engine, foreign, tmp_path, monkeypatch):
    if foreign != "arm64":
        pytest.skip("a model is chosen only for arm64")
    scanned = images.scanned(released.project.store, released.half(foreign, "operator-v0.1.0"))
    with Lab(engine, tmp_path) as lab:
        assert lab.load(scanned).emulator_env == {"QEMU_CPU": "neoverse-n1"}
        monkeypatch.setattr("buildkit.runtime.emulator.ARM_CPU", "a-model-of-a-later-qemu")
        assert operator.run(lab, lab.load(scanned), "standard", None, None)[0].status == "passed"
