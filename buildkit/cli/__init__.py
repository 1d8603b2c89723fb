"""The commands, and all printing. Each parses its options, calls `buildkit.api`, and prints what that returns."""

import click

from buildkit import __version__
from buildkit.cli import building, housekeeping, inspecting, locking, promoting, publishing, running
from buildkit.cli.options import CommandGroup


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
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


main.add_sections(
    {
        "Everyday work": (
            housekeeping.init,
            inspecting.plan,
            publishing.release,
            promoting.promote,
            running.serve,
            running.run,
            inspecting.check,
            locking.patch,
            housekeeping.doctor,
            housekeeping.prune,
        ),
        "Steps of a release": (
            locking.lock,
            locking.render,
            building.build,
            building.smoke,
            building.e2e,
            publishing.publish,
            publishing.verify,
            publishing.pin,
        ),
        "Inspection": (
            inspecting.audit,
            inspecting.scan,
            inspecting.diff,
            locking.outdated,
            housekeeping.install_scanner,
            housekeeping.schema,
            housekeeping.completion,
        ),
    }
)
