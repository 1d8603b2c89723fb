"""Apps that are a layer of files on a Ray image, so that testing one needs no build."""

from buildkit import matrix
from buildkit.checks.audit import ImageSource
from buildkit.lock.files import PROJECT, Lock
from buildkit.matrix.planner import make_plan
from tests.support import images
from tests.support.packages import put

PYPROJECT = '[project]\nname = "shop"\nversion = "1"\ndependencies = ["ray==2.61.0"]\n'
LOCK = Lock({}, {}, {PROJECT: '# {"folder": "."}\nshop\n'})


def planned(folder, entry, files=None):
    """The image of an app `shop`, whose entry in the matrix has these lines."""
    lines = "".join(f"    {line}\n" for line in entry.splitlines())
    put(folder, {"matrix.yaml": f"apps:\n  shop:\n{lines}", "pyproject.toml": PYPROJECT, **(files or {})})
    return make_plan(matrix.load(folder / "matrix.yaml")).select(["app-*"])[0].image


def installed(name, files, requires=(), scripts=""):
    """The files of an installed package, by their paths in site-packages."""
    info = f"{name.replace('-', '_')}-1.0.dist-info"
    headers = "".join(f"Requires-Dist: {each}\n" for each in requires)
    return {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{headers}",
        f"{info}/RECORD": "".join(f"{path},,\n" for path in files),
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }


def source(store, parent, image, files, site=None):
    """One architecture of the app: `parent`, with these files in its folder and in site-packages."""
    members = {f"home/ray/app/{path}": text for path, text in files.items()}
    in_site = {"ray-buildkit-project.pth": "/home/ray/app\n", **(site or {})}
    members |= {f"{images.SITE}/{path}": content for path, content in in_site.items()}
    made = images.make(store, parent.arch, members, parent=parent, WorkingDir="/home/ray/app")
    return ImageSource(f"shop-{parent.arch}", parent.arch, store, made, image.contents, planned=image, lock=LOCK)
