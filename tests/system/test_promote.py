"""The example app, from a signed release to a third registry, where it runs."""

import json
import shutil

import pytest

from tests.support import servers
from tests.support.checkouts import write
from tests.support.git import commit
from tests.support.promoting import all_tags
from tests.support.tools import COMMAND, ROOT, cli, cli_json, edit, program, run

EMBED = "from embedder.model import Model; print(Model('/opt/models/minilm').embed(['hello']).shape)"


@pytest.mark.long
def test_the_embedder_is_promoted_twice_and_runs(tmp_path, prefix, native, monkeypatch):
    folder = shutil.copytree(ROOT / "examples/embedder", tmp_path / "embedder", ignore=shutil.ignore_patterns(".*"))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    edit(folder / "matrix.yaml", "registry: localhost:5000", f"registry: localhost:5000\narchitectures: {native}")
    run(program("cosign"), "generate-key-pair", cwd=tmp_path)
    cli("lock")
    cli("render")
    built_at = commit(folder)
    signing = ["--sign-key", tmp_path / "cosign.key", "--no-transparency-log"]
    (image,) = cli_json("release", "--registry", prefix, "--level", "quick", *signing)["images"]
    assert (image["commit"], image["signed"]) == (built_at, True)
    tag, digest = image["changes"][0]["tag"], image["digest"]
    folders = [write(tmp_path / name, ["log"]) for name in ("second", "third", "elsewhere")]

    def elsewhere(*words):
        bare = {"PATH": "", "DOCKER_HOST": f"unix://{tmp_path}/absent"}
        return json.loads(run(*COMMAND, *words, "--json", cwd=folders[2], env=bare).stdout)

    with servers.registry(folders[0]) as second, servers.registry(folders[1]) as third:
        first, middle, last = (f"{each}/embedder" for each in (prefix, second.host, third.host))
        file = "oci-archive:embedder.tar"
        for hop in ((f"{first}:{tag}", middle), (f"{middle}:{tag}", file), (file, last)):
            assert elsewhere("promote", *hop)["digest"] == digest
        assert [all_tags(each)[tag] for each in (first, middle, last)] == [digest] * 3
        options = ["--insecure-ignore-tlog", "--allow-http-registry", "--new-bundle-format=false"]
        run("cosign", "verify", "--key", tmp_path / "cosign.pub", *options, f"{middle}:{tag}", f"{last}:{tag}")
        for reference in (file, f"{last}:{tag}"):
            assert "passed" in {result["status"] for result in elsewhere("audit", reference)["results"]}
        try:
            said = run("docker", "run", "--rm", "--network=none", f"{last}@{digest}", "python", "-c", EMBED).stdout
        finally:
            run("docker", "rmi", f"{last}@{digest}", status=None)
        assert said.strip() == "(1, 384)"

        shutil.rmtree(folder / ".ray-buildkit")
        edit(folder / "deploy/kustomization.yaml", "localhost:5000", third.host)
        cli("pin", "--registry", third.host)
        assert f"{last}:{tag}@{digest}" in run(program("kustomize"), "build", folder / "deploy").stdout
