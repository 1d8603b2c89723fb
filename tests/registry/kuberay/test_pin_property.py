"""Made-up manifests, overlays and charts hold `pin` to its rule, against the real kustomize and Helm.

The oracle shares no code with the product. Every use of the app's image has a tag that starts with `0.`, and no other
image has such a tag, so what must render afterwards follows from what rendered before by one substitution.
"""

import json
import random
import re
from textwrap import indent

import pytest
from ruamel.yaml import YAML

from tests.support.own_manifests import Team, statuses
from tests.support.tools import program, run

OWN = re.compile(r"(?<![\w./-])r\.example/ray:(0\.\d|\$\{TAG:-0\.\d\})(@sha256:0{64})?")
OLD_DIGEST = "sha256:" + "0" * 64
OTHERS = ["redis:7", "r.example/ray-proxy:5.1", "r.example/team/ray:5.2", "mirror.r.example/ray:5.3"]
IMAGE_AT = "/spec/head/containers/0/image"


def own(rng):
    return f"IMAGE:0.{rng.randrange(10)}" + rng.choice(["", "", f"@{OLD_DIGEST}"])


def resource(rng, name, head, *, hard):
    """`hard` adds uses that no `images` of a kustomization reaches."""
    quote = rng.choice(["", "'", '"'])
    lines = [f"apiVersion: ray.io/v1\nkind: RayService\nmetadata: {{name: {name}}}\nspec:\n  head:\n    containers:"]
    lines += [f"    - name: ray\n      image: {quote}{head}{quote}  # was IMAGE:9.9"]
    lines += [f"    - {{name: c{number}, image: '{image}'}}" for number, image in enumerate(rng.sample(OTHERS, 2))]
    if hard and rng.random() < 0.6:
        config = f"applications:\n- name: a\n  runtime_env: {{image_uri: '{own(rng)}'}}\n"
        spelt = rng.choice(
            [f"|\n{indent(config, '    ')}", json.dumps(config), f"'{json.dumps({'image_uri': own(rng)})}'"]
        )
        lines.append(f"  serveConfigV2: {spelt}")
    if hard and rng.random() < 0.6:
        lines.append(f"  autoscalerOptions:\n    image: {own(rng)}\n    args: [run, '--image={own(rng)}']")
    return "\n".join(lines) + "\n"


def plain_files(rng):
    heads = [rng.choice([own(rng), "IMAGE:${TAG:-0.1}"]) for _ in range(3)]
    files = {
        "k8s/a.yaml": resource(rng, "a", heads[0], hard=True),
        "unnamed.yaml": resource(rng, "u", heads[1], hard=True),
    }
    files["k8s/b.yml"] = "---\n---\n" + resource(rng, "b", heads[2], hard=True) + "---\n" + files["k8s/a.yaml"]
    return files, ["k8s"], {name: (name.startswith("k8s"), ("cat", name)) for name in files}, True


def overlays(rng):
    hard = rng.random() < 0.5
    files = {"base/kustomization.yaml": "resources: [a.yaml]\n", "base/a.yaml": resource(rng, "a", own(rng), hard=hard)}
    names = ["prod", "staging", "dev"][: rng.randint(1, 3)]
    for name in names:
        patch = f"- op: replace\n  path: {IMAGE_AT}\n  value: {own(rng)}\n"
        files[f"{name}/patch.yaml"], files[f"{name}/b.yaml"] = patch, resource(rng, "b", own(rng), hard=True)
        parts = [
            "resources: [../base" + rng.choice(["]\n", ", b.yaml]\n"]),
            rng.choice(["", f"namePrefix: {name}-\n"]),
            rng.choice(["", "images:\n- name: IMAGE\n  newTag: '0.5'\n", "images:\n  - {name: redis, newTag: '8'}\n"]),
            rng.choice(
                [
                    "",
                    "patches: [{path: patch.yaml, target: {name: a}}]\n",
                    f"patches:\n- target: {{name: a}}\n  patch: |\n{indent(patch, '    ')}",
                ]
            ),
        ]
        rng.shuffle(parts)
        files[f"{name}/kustomization.yaml"] = "".join(parts)
    named = rng.sample(names, rng.randint(1, len(names)))
    commands = {name: (name in named, ("kustomize", "build", name)) for name in names}
    return files, named, commands, not hard or len(named) == len(names)


def charts(rng):
    name, tag = "{{ .Values.image.repository }}", "{{ .Values.image.tag }}"
    head, values = rng.choice(
        [
            (f"{name}:{tag}", "image:\n  repository: IMAGE\n  tag: '0.1'\n"),
            (
                f"{name}:{tag}@{{{{ .Values.image.digest }}}}",
                f"image: {{repository: IMAGE, tag: '0.1', digest: '{OLD_DIGEST}'}}\n",
            ),
            (
                f"{{{{ .Values.image.registry }}}}/{name}:{tag}",
                "image: {registry: r.example, repository: ray, tag: '0.1'}\n",
            ),
            (
                f"{name}:{tag}",
                "image: &img\n  repository: IMAGE\n  tag: '0.1'\nproxy:\n  <<: *img\n  repository: r.example/p\n",
            ),
        ]
    )
    is_shared = rng.random() < 0.25
    template = resource(rng, "a", "HEAD", hard=False).replace("'HEAD'", "HEAD").replace('"HEAD"', "HEAD")
    template += "  {{ with .Values.proxy }}proxy: {image: '{{ .repository }}:{{ .tag }}'}{{ end }}\n"
    template += f"  version: 'v{tag}'\n" if is_shared else ""
    files = {"chart/Chart.yaml": "apiVersion: v2\nname: c\nversion: 1.0.0\n", "chart/values.yaml": values}
    files["chart/templates/a.yaml"] = template.replace("HEAD", f'"{head}"')
    overrides = ["", "# none\n", "size: 1", "image:\n  tag: '0.2'\n", "image: {}\n", "image:\n  pullPolicy: Always\n"]
    files |= {"chart/prod.yaml": rng.choice(overrides), "chart/staging.yaml": rng.choice(overrides[3:])}
    named = rng.choice(["chart/prod.yaml", "chart/prod.yaml", "chart/values.yaml"])
    releases = (named, "chart/staging.yaml")
    commands = {each: (each == named, ("helm", "template", "./chart", "--values", each)) for each in releases}
    return files, [named], commands, named == "chart/prod.yaml" and not is_shared


def data(text):
    """A scalar that holds YAML is compared as text, so that only its quotes in the file may differ."""
    return json.dumps([each for each in YAML(typ="safe").load_all(text) if each], sort_keys=True)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(each, marks=pytest.mark.extended) for each in range(2, 8))])
@pytest.mark.parametrize("make", [plain_files, overlays, charts])
def test_pin_changes_every_use_of_the_image_and_nothing_else_or_no_file(make, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, team = random.Random(seed), Team(tmp_path)
    files, named, commands, can_be_pinned = make(rng)
    team.write(files, newline=rng.choice(["\n", "\n", "\r\n"]))

    def rendered():
        return {name: data(run(program(line[0]), *line[1:]).stdout) for name, (_, line) in commands.items()}

    on_disk, before = team.files(), rendered()
    assert "failed" in statuses(team.pin(*named, check=True))
    assert team.files() == on_disk
    results = team.pin(*named)
    if set(statuses(results)) == {"passed"}:
        expected = {name: OWN.sub(team.pinned, text) if commands[name][0] else text for name, text in before.items()}
        assert rendered() == expected != before
        assert set(statuses(team.pin(*named, check=True))) == {"passed"}
    else:
        assert not can_be_pinned, results
        assert team.files() == on_disk
