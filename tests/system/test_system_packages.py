"""The real apt and dpkg run our steps for system packages, with a mirror and a snapshot service of the test's own."""

import re
import shutil
import ssl
from dataclasses import dataclass
from pathlib import Path

import pytest

from buildkit.docker.builds import network_secrets, run_logged
from buildkit.docker.engine import BuildRequest, Engine
from buildkit.errors import Failure
from buildkit.lock import files, moves, system_list
from buildkit.lock.files import Lock
from buildkit.lock.moves import Moves
from buildkit.lock.system import SystemPackages
from buildkit.recipes import tools
from buildkit.state.project import Project
from tests.support import apt, servers
from tests.support.builds import need_sandbox
from tests.support.tools import edit

# The stages of the real Dockerfile, without the tools, which take a minute. So nothing fixes the files' times here.
DOCKERFILE = """\
ARG BASE
FROM ${BASE} AS base
FROM base AS system-debs
ARG TARGETARCH
RUN --mount=from=base,target=/target,rw --mount=source=steps,target=/steps --mount=source=lock,target=/lock \\
    --mount=type=secret,id=env sh /steps/online.sh sh /steps/system_layer.sh $TARGETARCH fetch
FROM base AS system
ARG TARGETARCH
RUN ln -s /bin/true /usr/bin/python3 && mkdir -p /etc/ssl/certs && touch /etc/ca-certificates.conf
RUN --mount=from=base,target=/target,rw --mount=source=steps,target=/steps \\
    --mount=from=system-debs,source=/debs,target=/debs sh /steps/online.sh sh /steps/system_layer.sh $TARGETARCH install
FROM base AS apt
COPY --from=system /out/ /
RUN --mount=source=steps,target=/run/steps --mount=source=lock,target=/run/lock --mount=type=secret,id=env \\
    sh /run/steps/online.sh sh /run/steps/apt_layer.sh
FROM scratch
COPY --from=system /out/ /system/
COPY --from=apt /var/lib/dpkg/status /var/lib/apt/extended_states /usr/share/libgreeting /apt/
"""


@dataclass
class Site:
    folder: Path
    repository: apt.Repository

    def lock(self, old=None, moving=moves.NOTHING):
        project = Project(self.folder / "matrix.yaml")
        (image,) = project.plan.images
        lists = SystemPackages(project).lists_of(image, old, {"base_digest": None, "glibc": "2.41"}, moving)
        inputs = {"base": image.base, "architectures": list(image.architectures)}
        return Lock(inputs, {"base_digest": None, "apt": sorted(image.contents.apt)}, lists)

    def build(self, lock):
        """Run both steps with no cache, and return the files that they made."""
        project, recipe, out = Project(self.folder / "matrix.yaml"), self.folder / "recipe", self.folder / "out"
        for folder in (recipe, out):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(tools.FOLDER, recipe / "steps")
        (recipe / "steps/now").write_text(str(recipe.stat().st_mtime_ns))
        (recipe / "Dockerfile").write_text(DOCKERFILE)
        files.write(recipe / "lock", lock)
        engine, arguments = Engine(), {"BASE": project.matrix.base}
        with network_secrets(project.mirrors) as secrets:
            output = {"type": "local", "dest": str(out)}
            request = BuildRequest(recipe, engine.info.arch, output, arguments, secrets=secrets)
            run_logged(engine, request, "steps", self.folder, project.progress)
        return {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}


@pytest.fixture
def site(request, tmp_path, store, prefix, native, monkeypatch):
    """Its base has the package libbase 1.0. A test's parameter names the base's distribution."""
    need_sandbox()
    with apt.repository(tmp_path / "apt") as repository:
        repository.offer("wget", "1:1.0+b1")
        repository.offer("ca-certificates", "1.0", files={"etc/ssl/certs/ca-certificates.crt": "none"})
        repository.offer("libgreeting", "1:1.0-1")
        repository.offer("greeter", "1.0", depends="libgreeting")
        members = apt.installed(store, native, "libbase", "1.0", {"usr/share/libbase.so.1.0": "old"})
        members["usr/lib/os-release"] = f"ID={getattr(request, 'param', 'debian')}\n"
        base = repository.base(store, f"{prefix}/base:1", native, alone=True, members=members)
        (tmp_path / "matrix.yaml").write_text(
            f"architectures: {native}\nbase: {base}\nray: {{versions: 2.61.0, python: 3.12, apt: greeter}}"
        )
        with_login = repository.snapshot_url.replace("//", "//reader:correct-horse@")
        monkeypatch.setenv("RAY_BUILDKIT_APT_SNAPSHOT", f"{with_login}/")
        yield Site(tmp_path, repository)


@pytest.mark.parametrize("site", ["debian", pytest.param("ubuntu", marks=pytest.mark.long)], indirect=True)
def test_a_dropped_version_comes_from_the_snapshot_service_and_gives_the_same_files(site):
    lock, repository = site.lock(), site.repository
    before = site.build(lock)
    assert (before["apt/libgreeting"], repository.asked) == (b"1:1.0-1", [])

    repository.offer("wget", "1:2.0")
    repository.offer("libgreeting", "1:1.0-2")
    (repository.folder / "greeter.deb").unlink()  # the index still lists it
    assert site.build(lock) == before
    assert not [path for path in repository.asked if "ca-certificates" in path]

    repository.history["wget", "1:1.0+b1"] = repository.history["wget", "1:2.0"]
    with pytest.raises(Failure) as refusal:
        site.build(lock)
    assert "wget 1:1.0+b1 has another hash than the lock, and is refused" in refusal.value.cause
    assert "ray-buildkit lock --upgrade-package apt:wget\n" in refusal.value.cause
    assert "indexes.apt_snapshot" in refusal.value.remedy
    assert "correct-horse" not in (site.folder / "steps.build.log").read_text()


@pytest.mark.long
def test_a_base_with_no_certificates_reaches_a_snapshot_service_over_https(site, monkeypatch):
    key, certificate = servers.certificate(site.folder)
    roots = {"usr/share/ca-certificates/mozilla/test.crt": certificate.read_text()}
    roots["etc/ssl/certs/ca-certificates.crt"] = "none"
    site.repository.offer("ca-certificates", "1.1", files=roots)
    lock = site.lock()
    site.repository.offer("wget", "1:2.0")
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), servers.Server(site.repository.respond)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        monkeypatch.setenv("RAY_BUILDKIT_APT_SNAPSHOT", f"https://{server.host}/snapshot")
        assert site.build(lock)["system/usr/share/wget"] == b"1:1.0+b1"


def test_a_patch_updates_a_package_of_the_base_and_the_lock_keeps_it(site):
    site.repository.offer("libbase", "1.1", files={"usr/share/libbase.so.1.1": "new"})
    first = site.lock()
    assert "apt:libbase" not in first.versions()
    patched = site.lock(first, moves.EVERYTHING)
    assert patched.versions()["apt:libbase"] == "1.1"
    assert system_list.replaced_versions(patched.lists) == {"apt:libbase": "1.0"}
    assert site.lock(patched, Moves.of(["apt:wget"])).lists == patched.lists

    site.repository.offer("libbase", "1.2")
    made = site.build(patched)
    assert made["system/usr/share/libbase.so.1.1"] == b"new"
    assert "system/usr/share/.wh.libbase.so.1.0" in made
    assert re.search(rb"Package: libbase\n(.+\n)*Version: 1.1\n", made["apt/status"])


@pytest.mark.long
def test_a_package_of_the_base_moves_by_name_and_the_matrix_can_hold_it(site):
    site.repository.offer("libbase", "1.1")
    assert site.lock(site.lock(), Moves.of(["apt:libbase"])).versions()["apt:libbase"] == "1.1"
    assert site.lock(None, Moves(base_packages=True)).versions()["apt:libbase"] == "1.1"
    matrix = site.folder / "matrix.yaml"
    edit(matrix, "apt: greeter", "apt: [greeter, libbase=1.0]")
    assert "apt:libbase" not in site.lock(None, moves.EVERYTHING).versions()


def test_dropping_an_architecture_keeps_the_pins_of_the_other(site, native, foreign):
    own, other = (f"{arch} wget 0.9 {'0' * 64}\n" for arch in (native, foreign))
    inputs = {"base": Project(site.folder / "matrix.yaml").matrix.base, "architectures": ["amd64", "arm64"]}
    old = Lock(inputs, {"base_digest": None, "apt": ["greeter"]}, {files.SYSTEM: own + other, files.APT: other + own})
    assert site.lock(old).lists == {files.SYSTEM: own, files.APT: own}
