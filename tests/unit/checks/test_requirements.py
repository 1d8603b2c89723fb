"""The check `requirements` reads what each installed package requires."""

import pytest

from buildkit.checks.audit import ImageSource, ScannedImage
from buildkit.checks.audit.requirements import requirements
from tests.support import images
from tests.support.images import SITE, ray_layer
from tests.support.packages import put
from tests.support.projects import plan, pyproject


@pytest.fixture
def judged(store, tmp_path):
    def judged(needs, settings=None, is_ours=True, **entry):
        image = plan(put(tmp_path, {"pyproject.toml": pyproject(["ray==2.61.0"], settings, {"more": []})}), **entry)[1]
        layer = ray_layer("arm64") | {
            f"{SITE}/demo-1.0.dist-info/METADATA": f"Name: demo\nRequires-Dist: {needs}\n\nRequires-Dist: prose\n",
            f"{SITE}/Web_Server-2.0rc1.dist-info/METADATA": "Requires-Dist: loop; extra == 'fast'\n",
        }
        built = images.make(store, "arm64", layer)
        source = ImageSource("t", "arm64", store, built, image.contents, planned=image if is_ours else None)
        result = requirements.run(ScannedImage(source), "t", "static")
        return result.status, result.detail

    return judged


@pytest.mark.parametrize(
    ("needs", "said"),
    [
        ("click<8", "demo needs click<8, not 8.2.1"),
        ("gone", "demo needs gone, which is missing"),
        ("gone; platform_machine == 'aarch64' and python_version == '3.12'", "demo needs gone, which is missing"),
        ("web.server[fast]", "web-server needs loop, which is missing"),
        ("gone; extra == 'more'", "demo needs gone, which is missing"),
    ],
)
def test_an_unmet_requirement_fails_our_image_and_is_a_warning_for_another(judged, needs, said):
    assert judged(needs, project_extras=["more"]) == ("failed", said)
    assert judged(needs, is_ours=False)[0] == ("passed" if "extra" in needs else "warned")


@pytest.mark.parametrize(
    ("needs", "settings"),
    [
        ("web-server>=1", {}),
        ("gone; extra == 'more'", {}),
        ("gone; platform_machine == 'x86_64' or python_version < '3.12'", {}),
        ("click<8", {"override-dependencies": ["Click>=8"]}),
        ("gone", {"exclude-dependencies": ["gone"]}),
        ("gone", {"dependency-metadata": [{"name": "demo"}]}),
        ("click<8", {"sources": {"click": {"git": "https://git.example/click"}}}),
    ],
)
def test_a_sound_image_passes(judged, needs, settings):
    assert judged(needs, settings)[0] == "passed"
