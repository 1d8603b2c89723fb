"""The layers of an image with Ray. There is one for each rate of change, so that the matrix shares them."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from buildkit.lock import files
from buildkit.lock.entries import Entry
from buildkit.lock.inputs import RayLock
from buildkit.matrix.plan.images import Image
from buildkit.matrix.plan.toolsets import Toolset
from buildkit.recipes.dockerfile import (
    BASE,
    STEPS,
    Copy,
    Instruction,
    LayerSpec,
    Mount,
    Run,
    Stage,
    arguments,
    output_of,
)
from buildkit.recipes.own_template import PROJECT
from buildkit.recipes.ray import certificates, conda, gpu, models, places
from buildkit.recipes.ray.places import HOME, PREFIX
from buildkit.recipes.ray.wheel_groups import WheelGroup, wheel_groups
from buildkit.recipes.tools import BUILD_BASE, TOOLS, locked, online, steps
from buildkit.util import versions
from buildkit.util.arch import manylinux

_COMPILER = ("gcc", "g++", "libc6-dev", "make")
_SETTINGS = (
    'mkdir -p /out/etc/profile.d "/out$1" && printf %s "$2" >/out/etc/profile.d/zz-path.sh'
    ' && python3 /steps/seal.py "$3"'
)
_PROJECT = Stage(PROJECT, comment="Replaced by --build-context: the folder of the matrix.")
INTERPRETER = Stage(
    "interpreter",
    TOOLS,
    [
        Copy([files.CONDA], "/lock/"),
        "ARG BUILDARCH",
        online("python3 /steps/install_conda.py /lock/conda.txt $BUILDARCH /opt/ray", cached=True),
        steps("bytecode.py", "collisions.py", "entries.py", "python_layer.py", "wheel_layer.py", "launcher.py"),
    ],
    "The image's version of Python, for the build platform. It compiles the bytecode.",
)
_INSTALLER = Stage("installer", INTERPRETER, ["ARG TARGETARCH"])


def _apt_install(packages: Iterable[str]) -> str:
    script = 'apt-get -qq update && apt-get -qq install --no-install-recommends "$@"'
    return f"sh -c '{script}' apt {' '.join(sorted(packages))}"


def _source_mounts(listed: Iterable[Entry]) -> list[Mount]:
    """The packages that the builder does not download come as build contexts."""
    names = dict.fromkeys(entry.context for entry in listed if entry.context)
    return [Mount(f"/sources/{name}", origin=Stage(name)) for name in names]


def _gathered(name: str, built: Stage | None, options: str = "", *before: Instruction, lower: bool = False) -> Stage:
    """The stage that makes one architecture's layer of what the stage `built` has left under /built."""
    mounts = [Mount("/built", "/built", built)] if built else []
    mounts += [places.lower(BASE)] if lower else []
    gather = Run(f"python3 /steps/source_layer.py $TARGETARCH{options}", mounts)
    return Stage(name, _INSTALLER, [steps("source_layer.py"), *before, gather])


@dataclass(frozen=True)
class RayLayers:
    """States the layers of one image."""

    image: Image
    lock: RayLock
    app: Entry | None
    """An app's own project."""
    java: bool

    def of_the_system(self) -> Iterator[LayerSpec]:
        """System packages that no lock pins are whatever the mirror has today, so their layers are never reused."""
        is_pinned = files.SYSTEM in self.lock.lists
        yield LayerSpec("system", self._system, is_reusable=is_pinned)
        if run := self._apt():
            yield LayerSpec("apt", run, is_reusable=is_pinned)

    def of_the_settings(self) -> Iterator[LayerSpec]:
        """This makes the working folder, and puts `path` back after /etc/profile has reset PATH."""
        path, workdir = self.image.contents.path, self.image.contents.workdir
        profile = f'export PATH={shlex.quote(":".join(path))}:"$PATH"\n' if path else ""
        profile += conda.profile(self.image, self.lock) + gpu.profile(self.lock)
        if profile or workdir:
            owned = places.users_folder(self.image.contents, workdir or HOME)
            command = arguments(["sh", "-c", _SETTINGS, "sh", workdir or HOME, profile, owned])
            named = places.working_folder(self.image.contents)
            make = Run(command, [places.lower(BASE)] if named else [])
            yield LayerSpec("settings", Stage("settings", TOOLS, [*named, make]))

    def from_python_upwards(self) -> Iterator[LayerSpec]:
        """These lie below the steps of `run`, and those below the app's own layer."""
        yield LayerSpec("python", self._python)
        yield from self._of_conda
        yield from self._of_packages()
        yield from (model.layer() for model in models.layers_of(self.image, self.lock))
        if self.image.contents.ca_certificates:
            yield certificates.layer(INTERPRETER, self._below([certificates.BUNDLE]))
        if self.image.contents.files:
            yield LayerSpec("files", self._files())

    def of_the_app(self) -> Iterator[LayerSpec]:
        """It is made without the layers of the steps, so that an edit of the code runs none of them."""
        if self.app or files.PROJECT in self.lock.lists:
            yield LayerSpec("app", self._app(), is_reusable=False)

    @cached_property
    def _of_conda(self) -> list[LayerSpec]:
        return [group.layer(_INSTALLER) for group in conda.groups(self.lock)]

    def installing(self, toolset: Toolset) -> Iterator[Stage]:
        """The stages that install tools under /out, as if they were layers."""
        if wheels := self.lock.entries([toolset.wheels]):
            yield self._wheels(WheelGroup(toolset.name, wheels))
        if toolset.sources in self.lock.lists:
            built = self._pure(f"built-{toolset.name}", toolset.sources)
            yield _gathered(f"source-{toolset.name}", built)

    def _of_packages(self) -> list[LayerSpec]:
        """Direct dependencies lie above the others, so they win where both have a file."""
        groups = wheel_groups(self.lock)
        layers = [(group.is_direct, group.layer(self.lock, self._wheels(group), INTERPRETER)) for group in groups]
        for name, listing in (("source", files.SOURCE), ("compiled", files.COMPILED)):
            if listing in self.lock.lists:
                built = self._compiled() if listing == files.COMPILED else self._pure("source-built", listing)
                option = self._direct_option(listing)
                layers.append((bool(option) or not self.lock.direct(), LayerSpec(name, _gathered(name, built, option))))
        return [layer for _, layer in sorted(layers, key=lambda each: each[0])]

    def _direct_option(self, listing: str) -> str:
        names = self.lock.direct().intersection(entry.name for entry in self.lock.entries([listing]))
        return f" --direct {' '.join(sorted(names))}" if names else ""

    def _below(self, paths: Iterable[str]) -> Stage:
        """What can have links and folders along these paths."""
        if not any(map(places.is_in_system, paths)):
            return BASE
        apt = self._apt()
        return Stage("with-system", BASE, ["USER root", output_of(self._system), *([apt] if apt else [])])

    @property
    def _is_lean(self) -> bool:
        """What is compiled here may link to libpython, which no manylinux wheel may."""
        return not (self.image.contents.libpython or files.COMPILED in self.lock.lists)

    @property
    def _install_wheels(self) -> str:
        """A command with a gap for the list."""
        return f"python3 /steps/wheel_layer.py {{}} $TARGETARCH {manylinux(self.lock.resolved['glibc'])}"

    @cached_property
    def _system(self) -> Stage:
        target = Mount("/target", origin=BASE, writable=True)
        mounts = [target, Mount("/steps/system_layer.sh", "system_layer.sh", STEPS)]
        if files.SYSTEM in self.lock.lists:
            mounts += [Mount("/steps/system_pins.sh", "system_pins.sh", STEPS), locked(files.SYSTEM)]
        fetch = online("sh /steps/system_layer.sh $TARGETARCH fetch", *mounts)
        comment = "This needs none of the tools, so it runs while they are installed."
        debs = Stage("system-debs", BUILD_BASE, ["ARG TARGETARCH", fetch], comment)
        command = "sh /steps/online.sh sh /steps/system_layer.sh $TARGETARCH install"
        install = Run(command, [target, Mount("/debs", "/debs", debs)])
        return Stage("system", TOOLS, [steps("system_layer.sh"), "ARG TARGETARCH", install])

    def _apt(self) -> Run | None:
        """This runs on the target platform, because packages may run their own programs as they install."""
        lists, wanted = self.lock.lists, self.image.contents.apt
        if files.APT in lists:
            copies = [Copy([files.APT], "/lock/"), steps("online.sh", "apt_layer.sh", "system_pins.sh")]
            held = Stage("apt-steps", instructions=copies)
            mounts = (Mount("/run/steps", "/steps", held), Mount("/run/lock", "/lock", held))
            return online("sh /run/steps/apt_layer.sh", *mounts, folder="/run/steps")
        if files.SYSTEM in lists or not wanted:  # a lock has no list for entries that a lower layer holds already
            return None
        clean = "rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/ldconfig/* /var/log/apt/* /var/log/*.log"
        script = Mount("/run/online.sh", "/steps/online.sh", BUILD_BASE)
        return online(f"{_apt_install(wanted)} && {clean}", script, folder="/run")

    @cached_property
    def _python(self) -> Stage:
        install = "python3 /steps/install_conda.py /lock/conda.txt $TARGETARCH /out/opt/ray --runs-at /opt/ray"
        finish = "python3 /steps/python_layer.py" + (" --whole" if self._of_conda else " --lean" * self._is_lean)
        return Stage("python", _INSTALLER, [online(f"{install} && {finish}", cached=True)])

    def _wheels(self, group: WheelGroup) -> Stage:
        command = self._install_wheels.format(f"/lock/{group.list_name}")
        scripts, mounts, secrets = [], [locked(group.list_name)], []
        if self._is_lean and group.name.startswith("dependencies"):
            command += " --lean"
        if "find_links" in self.lock.inputs or any(entry.origin for entry in group.entries):
            command += " --located"
            scripts, secrets = [steps("origins.py")], ["indexes"]
            mounts += _source_mounts(group.entries)
        if group.name == "ray":
            command += " --ray" + " --java" * self.java
            if local := self.lock.inputs["wheels"]:
                copies = [Copy([local[arch]["path"]], f"/{arch}/", _PROJECT) for arch in sorted(local)]
                command += " --wheels /wheels/$TARGETARCH"
                mounts.append(Mount("/wheels", origin=Stage("ray-wheels", instructions=copies)))
        # A large wheel stays out of uv's cache, which would keep one more copy of it.
        install = online(command, *mounts, secrets=secrets, cached=not group.is_large)
        replace = self._replacing_vendored() if group.name == "ray" and files.VENDORED in self.lock.lists else []
        return Stage(group.name, _INSTALLER, [*scripts, install, *replace])

    def _replacing_vendored(self) -> list[Instruction]:
        command = (
            f"python3 /steps/vendored.py /lock/{files.VENDORED} $TARGETARCH {manylinux(self.lock.resolved['glibc'])}"
        )
        return [steps("vendored.py"), online(command, locked(files.VENDORED), cached=True)]

    def _build_sources(self, python: str, listing: str, options: str) -> list[Copy | Run]:
        command = f"{python} /steps/build_sources.py /lock/{listing}{options}"
        return [
            steps("entries.py", "origins.py", "download.py", "router.py", "build_sources.py"),
            Copy([listing], "/lock/"),
            online(command, *_source_mounts(self.lock.entries([listing])), secrets=["indexes"], cached=True),
        ]

    @property
    def _version_option(self) -> str:
        """An app's version, for a folder that would ask git for it."""
        return f" --version {versions.parse(self.image.version) or 0}" if self.app else ""

    def _pure(self, name: str, listing: str, options: str = "") -> Stage:
        comment = "No architecture is named here, so this is built once for all of them."
        return Stage(name, INTERPRETER, self._build_sources("python3", listing, options), comment)

    def _compiled(self) -> Stage:
        contents = self.image.contents
        uv = Stage("target-uv", _INSTALLER, [online(self._install_wheels.format("/steps/tools.txt"), cached=True)])
        has_app = self.app and self.app.context in {each.context for each in self.lock.entries([files.COMPILED])}
        options = " --arch $TARGETARCH" + (self._version_option if has_app else "")
        return Stage(
            "compiled-built",
            BASE,
            [
                "USER root",
                output_of(self._system),
                steps("online.sh"),
                online(_apt_install({*_COMPILER, *contents.build_apt, *contents.apt})),
                output_of(self._python),
                *(layer.instruction for layer in self._of_conda),
                *conda.instructions(self.image, self.lock),
                Copy(["/out/opt/ray/bin/uv"], "/tools/bin/uv", uv),
                "ARG TARGETARCH",
                *self._build_sources("/opt/ray/bin/python", files.COMPILED, options),
            ],
            "The compiler runs on the target platform. Only what it installs under /built reaches the image.",
        )

    def _files(self) -> Stage:
        contents = self.image.contents
        copies = [Copy([source], f"/out{destination}", _PROJECT) for source, destination in contents.files.items()]
        paths = contents.files.values()
        owned = dict.fromkeys(places.users_folder(contents, path) for path in paths)
        seal = Run(arguments(["python3", "/steps/seal.py", *owned]), [places.lower(self._below(paths))])
        finish: list[Instruction] = [*places.working_folder(contents), seal]
        if any(places.is_under(path, f"{PREFIX}/lib") or places.is_under(f"{PREFIX}/lib", path) for path in paths):
            # A replaced module needs new bytecode: with the same size and time, the old would stay valid.
            return Stage("files", INTERPRETER, [*copies, Run("python3 /steps/bytecode.py"), *finish])
        return Stage("files", TOOLS, [*copies, *finish])

    def _app(self) -> Stage:
        contents, is_listed = self.image.contents, files.PROJECT in self.lock.lists
        built = self._pure("app-built", files.PROJECT, self._version_option) if is_listed else None
        options = " --project" + self._direct_option(files.PROJECT)
        if not (self.app and self.app.context):
            return _gathered("app", built, options)
        workdir = str(contents.workdir)
        own_files = Copy(["."], f"/out{workdir}", Stage(self.app.context))
        options += f" --workdir {shlex.quote(workdir)} --owned {shlex.quote(places.users_folder(contents, workdir))}"
        named = places.working_folder(contents)
        if contents.run and built:
            return _gathered(
                "app", built, f"{options} --linked", steps("linked_packages.py"), own_files, *named, lower=bool(named)
            )
        return _gathered("app", built, options, own_files, *named, lower=bool(named))
