"""One thing that is wrong with a file, or that cannot be told from it."""

from dataclasses import dataclass
from typing import Any

from buildkit.results import Result, Status
from buildkit.util.redact import redact
from buildkit.util.yamlfile import line_of


@dataclass(frozen=True)
class Finding:
    """A skipped finding is one that the file does not decide."""

    line: int
    check: str
    status: Status
    detail: str
    remedy: str = ""

    def result(self, file: str) -> Result:
        """The finding as it is reported."""
        where, detail = f"{file}:{self.line}", redact(self.detail)
        if self.status == "skipped":
            return Result(where, self.check, "skipped", "static", 0.0, detail, self.remedy, reason="cannot tell")
        return Result(where, self.check, self.status, "static", 0.0, detail, self.remedy)


def failure(node: Any, check: str, detail: str, remedy: str) -> Finding:
    """A failure at the line of a YAML value."""
    return Finding(line_of(node), check, "failed", detail, remedy)
