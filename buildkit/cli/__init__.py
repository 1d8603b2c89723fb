"""The commands, and all printing. Commands import what they need when they run, so that `plan` stays quick."""

import click

from buildkit import __version__
from buildkit.cli import (
    checking,
    clusters,
    generating,
    inspecting,
    machine,
    patching,
    planning,
    publishing,
    running,
    starting,
)
from buildkit.cli.options import Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="ray-buildkit")
@click.option("--debug", is_flag=True, help="Show a traceback with an error.")
def main(debug: bool) -> None:
    """Build, test and publish Ray and KubeRay operator images for amd64 and arm64.

    \b
    Examples:
      ray-buildkit init                      write a starter matrix in this folder
      ray-buildkit release                   build, test and publish all of it
      ray-buildkit release 'ray-2.61.0-*'    only some of it
      ray-buildkit smoke --image my/ray:1    would KubeRay run this image?

    Exit status: 0 success; 1 a build, check or push failed; 2 bad input; 3 the machine is not ready.
    """


for command in (
    starting.init,
    planning.plan,
    generating.lock,
    generating.render,
    checking.build,
    checking.smoke,
    checking.audit,
    running.run,
    running.serve,
    inspecting.scan,
    inspecting.diff,
    publishing.publish,
    publishing.verify,
    publishing.release,
    clusters.pin,
    patching.outdated,
    patching.patch,
    clusters.check,
    clusters.e2e,
    machine.doctor,
    machine.prune,
    machine.schema,
    machine.completion,
):
    main.add_command(command)
