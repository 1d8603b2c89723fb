"""What an image has, it uses: the smallest real use of each of Ray's extras.

That takes many Python processes, so under QEMU level standard only imports the extras' compiled modules.
"""

from collections.abc import Callable

from buildkit.checks.smoke.ray.extras import EXTRAS, extras_of, stated
from buildkit.checks.smoke.ray.node_checks import ClusterMember
from buildkit.checks.smoke.ray.shell_checks import Shell
from buildkit.results import Check, Verdict, check, failed, passed, skipped, warned

_ANSWER = 42


def _use(member: ClusterMember, name: str) -> Verdict:
    answer = member.drive(
        "extras.use", 150, what=f"using the extra '{name}'", extra=name, address=member.node.container.address
    )
    return passed(EXTRAS[name].does) if answer == _ANSWER else failed(f"it gave {answer!r:.200}, not {_ANSWER}")


def _natively(name: str) -> Callable[[ClusterMember], Verdict]:
    def judge(member: ClusterMember) -> Verdict:
        if name not in extras_of(member.loaded.scanned):
            return skipped(f"the extra '{name}' is not installed")
        if member.loaded.emulated:
            return skipped("under QEMU, level standard only imports its compiled modules; level full uses it")
        return _use(member, name)

    return judge


_REMEDY = "A dependency's version is the usual cause: the detail names the module. Pin a working one under 'pip'."
NATIVE = tuple(Check(f"extra-{name}", _REMEDY, _natively(name)) for name in EXTRAS)
ALONE = tuple(each for each in NATIVE if each.name == "extra-data")
"""For a head that no worker has joined yet: from 2.58, Ray Data looks for a node's files on other nodes too."""


@check("extras-import", "A wheel for this architecture is broken, or lacks a library. Add that under 'apt'.")
def extras_import(shell: Shell) -> Verdict:
    shell.require_compiled_modules()
    return passed(f"the compiled modules of {', '.join(extras_of(shell.loaded.scanned))} import")


@check("extras-untested", "Add a check of your own for it, under 'checks'.")
def extras_untested(shell: Shell) -> Verdict:
    if untested := sorted(stated(shell.loaded.scanned) - EXTRAS.keys() - {"air"}):
        return warned(f"untested, as a whole: {', '.join(untested)}")
    return passed("each extra has a check")


@check("extras-emulated", _REMEDY)
def extras_emulated(member: ClusterMember) -> Verdict:
    """`job` and `serve` stand for the extras default and serve. A client's server is the head's."""
    rest = [name for name in extras_of(member.loaded.scanned) if name not in ("default", "serve", "client")]
    if not (member.loaded.emulated and rest):
        return skipped("no extra is left to use under QEMU")
    for name in rest:
        if (verdict := _use(member, name)).status != "passed":
            return failed(f"{name}: {verdict.detail}")
    return passed("; ".join(EXTRAS[name].does for name in rest))
