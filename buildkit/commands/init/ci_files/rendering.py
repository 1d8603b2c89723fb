"""Fill in the templates of the CI files."""

import json
import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from buildkit.commands.init.ci_files.needs import CiNeeds
from buildkit.commands.init.ci_files.registries import Registry
from buildkit.errors import BadInput

_PLAIN = re.compile(r"[A-Za-z_.][\w./@+:-]*\w/?", re.ASCII)
_NOT_TEXT = re.compile(r"true|false|yes|no|on|off|null|\.inf|\.nan|\.\d.*", re.IGNORECASE)


def _text(value: str) -> str:
    """Both CI services expand `$` before the shell sees it, and a line break would end a command."""
    if "$" in value or not value.isprintable():
        raise BadInput(f"{value!r} cannot be written into a CI file.", "Use a name with no '$' or control character.")
    return value


def _yaml(value: str) -> str:
    is_plain = _PLAIN.fullmatch(_text(value)) and not _NOT_TEXT.fullmatch(value)
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _shell(value: str) -> str:
    return shlex.quote(_text(value))


@cache
def _environment() -> jinja2.Environment:
    """GitHub's expressions look like Jinja's, so the templates use other brackets."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates" / "ci"),
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<{",
        variable_end_string="}>",
        comment_start_string="<#",
        comment_end_string="#>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: str(value).removesuffix("\n"),  # so that a macro can be called on a line of its own
    )
    environment.filters |= {"yaml": _yaml, "shell": _shell}
    return environment


@dataclass(frozen=True)
class Setting:
    """Everything that the templates are told."""

    needs: CiNeeds
    registry: Registry
    source: str | None
    """Where ray-buildkit is installed from. Without one, a CI variable says so."""
    matrix: str = "matrix.yaml"
    """The matrix's path from the folder in which commands run."""
    branch: str = "main"

    @property
    def prefix(self) -> str:
        """Keeps the names of one matrix's files, jobs and branches apart from those of another in the repository."""
        words = re.findall(r"[a-z0-9]+", self.matrix.lower().removesuffix("matrix.yaml").removesuffix(".yaml"))
        return "".join(f"{word}-" for word in words)

    def render(self, template: str) -> str:
        """Return the text of one file."""
        folder, slash, _ = self.matrix.rpartition("/")
        values = {
            **vars(self),
            "prefix": self.prefix,
            "folder": folder + slash,
            "f": "" if self.matrix == "matrix.yaml" else f" -f {_shell(self.matrix)}",
        }
        return _environment().get_template(f"{template}.j2").render(values)
