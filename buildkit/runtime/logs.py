"""Find the cause of an end in a container's log."""

import re

from buildkit.util.redact import redact

END_MARK = "--- ended with status"
# Ray's native processes say why they abort in one line of severity C or F. A long stack trace follows it.
_RAY_FATAL = r"^\[[0-9 :,-]+ [CF] [0-9]+ [0-9]+\] .*[a-z]"
SHOW_FATAL = f"grep -ahE -m 1 '{_RAY_FATAL}' /tmp/ray/session_latest/logs/*.{{out,err}} 2>/dev/null"
"""A shell command that prints those lines from Ray's own log files."""
_FATAL = re.compile(rf"{_RAY_FATAL}|^(panic|fatal error): |^F\d{{4}} [\d:.]+ ")
_BOILERPLATE = re.compile(r"An unexpected system state has occurred\..*?to fix it\.\s*")
_FRAME = re.compile(r'^ +File ".*", line \d+.*\n(?:[ \t].*\n|\n)*', re.M)
EXCEPTION = re.compile(r"(?:\w+\.)*\w*(?:Error|Exception|Exit)(?:\(\w+\))?: .+")
"""Matches the line with which most of Python's exceptions start."""
_NODE_STARTED = "This command will now block forever"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TIMEOUT = re.compile(
    r"^[\w.]*Timeout\w*(:|$)|(?i:timed out|deadline.exceeded|missed too many heartbeats|failed to check the health"
    r"|(failed to (start|connect)|not registered)\b.* (within|after) )",
    re.M,
)


def plain_lines(output: str) -> list[str]:
    """Return the lines that say something, without colours. Secrets go here, before a cut can leave part of one."""
    plain = redact(_COLOUR.sub("", output))
    return [line.strip() for line in plain.splitlines() if line.strip()]


def last_words(output: str, lines: int = 3) -> str:
    """The first fatal line of a log; if it has none, its end, on one line."""
    if fatal := next(filter(_FATAL.search, plain_lines(output)), None):
        return _BOILERPLATE.sub("", fatal)[:600]
    return " | ".join(line[:300] for line in plain_lines(output.partition(END_MARK)[0])[-lines:])


def last_exception(output: str) -> str:
    """Return the first line of the last exception in a program's output, or "". Those before it were handled.

    If that line holds only the exception's name, the lines after it are returned too.
    """
    *frames, rest = _FRAME.split(_COLOUR.sub("", output))
    lines = plain_lines(rest)
    named = [index for index, line in enumerate(lines) if EXCEPTION.fullmatch(line)]
    if not (lines and (frames or named)):
        return ""
    first, *more = lines[max(named, default=0) :]
    return "\n".join([first, *more]) if first.endswith(":") else first


def shows_timeout(output: str) -> bool:
    """Say whether a program ended because a deadline of its own had passed. Ray has many, and they are fixed.

    On a starved machine, a node that had started can also end with no fatal line and no exception. That says nothing
    of the image either, so it counts.
    """
    cause = next(filter(_FATAL.search, plain_lines(output)), "") or last_exception(output)
    return bool(_TIMEOUT.search(cause or output)) or (not cause and _NODE_STARTED in output)


def missing_variable(output: str) -> str | None:
    """The environment variable that Python's error in this text most likely asks for."""
    found = re.search(r"KeyError: \W{1,2}([A-Z][A-Z0-9_]+)\b", output)
    return found[1] if found else None
