"""Tell a fault of the network from a definite answer, and try again after it.

uv, apt, Go, git and the others give no exit status of their own to such a fault, so their words decide. A failure
that shows no sign of one is never tried again.
"""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from buildkit.errors import NotReady
from buildkit.util import tasks
from buildkit.util.processes import Finished

T = TypeVar("T")

PAUSES: tuple[float, ...] = (1, 3, 9, 27)
"""The seconds before each further try."""
_PAUSES_ON_LOOPBACK = (0.2,)
"""A port of this machine that refuses has no server, and waiting seldom brings one."""
_LATEST_TRY_SECONDS = 600
"""No try starts later than this after the first fault, since each may itself take minutes to time out."""
TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
REMEDY = (
    "Check the network, the proxy and the mirrors under 'indexes', and run the command again. What is finished is kept."
)

_STATUS = "(?:{})".format("|".join(map(str, TEMPORARY_STATUSES)))
_SIGNS = (
    # A name is not resolved.
    r"temporary failure (?:in name resolution|resolving)|could not resolve(?: host| proxy| ')|dns error|no such host",
    r"name or service not known|nodename nor servname|server misbehaving|something wicked happened resolving",
    # No connection is made.
    r"connection ?refused|network is unreachable|no route to host|\bdial (?:tcp|udp)\b|proxyconnect|tunnel error",
    r"(?:could not|couldn't|unable to|failed to|all attempts to) connect to|\bconnect(?:ion)?error\b",
    # It breaks.
    r"connection ?(?:was )?(?:reset|closed|aborted|broken|failed)|error sending request|server disconnected",
    r"error reading (?:from server|a body from connection)|end of file before message length|incompleteread",
    r"(?:: |early |: unexpected )EOF$|tls handshake eof|unexpected_eof_while_reading|eof occurred in violation",
    r"empty reply from server|transfer closed with|recv failure|non-properly terminated|ssl_error_syscall",
    r"stream error: stream id|server sent goaway|server closed idle connection|http2: client connection lost",
    # It stalls.
    r"(?:connection|operation|read|request|handshake) timed out|(?:i/o|handshake|network|read|connect) ?timeout",
    r"timeout awaiting response|client\.timeout exceeded",
    # The server is busy or failing.
    rf"\b{_STATUS} +(?:request time|too many requests|internal server error|bad gateway|service \w*\s?unavail|gateway)",
    rf"(?:returned error:|http error|too many|status code:?) {_STATUS}\b",
)
_FAULT = re.compile("|".join(_SIGNS), re.I | re.M)
UNTRUSTED = r"certificate.verif(?:y|ication).failed|unknown ?issuer|x509:|invalid peer certificate|certificate problem"
_DEFINITE = re.compile(
    rf"{UNTRUSTED}|hash mismatch|checksum mismatch|do not match the hashes|no space left on device"
    r"|dpkg returned an error code"  # apt has downloaded all by then, and a package's script may miss a local service
    r"|:\d+:\d+: (?:fatal )?error: ",  # a compiler quotes the source, which may hold any words
    re.I,
)
_LOOPBACK = re.compile(r"\b127(?:\.\d+){3}\b|\blocalhost\b|\[::1\]")
_REFUSED = re.compile(r"connection ?refused|couldn't connect to server|could not connect to server", re.I)


class NetworkFault(NotReady):
    """A download failed, and no server gave a definite answer."""

    def __init__(self, cause: str, remedy: str = REMEDY, *, said: str = "", step: str = "") -> None:
        super().__init__(cause, remedy)
        self.said = said or cause
        """All that the client said."""
        self.step = step
        """Which download failed, if the call makes several in turn. Each has tries of its own."""


def is_fault(said: str) -> bool:
    """Whether the words of a client that failed blame the network."""
    return bool(_FAULT.search(said)) and not _DEFINITE.search(said)


def _is_vacant_port(said: str) -> bool:
    """Whether a port of this machine refused, and nothing else went wrong with the network."""
    faults = [line for line in said.splitlines() if _FAULT.search(line)]
    is_all = all(_REFUSED.search(line) or _LOOPBACK.search(line) for line in faults)
    return is_all and bool(_REFUSED.search(said) and _LOOPBACK.search(said))


class Tries:
    """The further tries of one download."""

    def __init__(self) -> None:
        self._used = 0
        self._deadline: float | None = None

    def wait_for_next(self, said: str) -> bool:
        """Pause after a fault that the client described so. Return False at once if no try is left."""
        self._deadline = self._deadline or time.monotonic() + _LATEST_TRY_SECONDS
        pauses = _PAUSES_ON_LOOPBACK if _is_vacant_port(said) else PAUSES
        if self._used >= len(pauses) or time.monotonic() > self._deadline:
            return False
        tasks.pause(pauses[self._used])
        self._used += 1
        return True


def retrying(download: Callable[[], T], announce: Callable[[], None] = lambda: None) -> T:
    """Call `download` again each time that it raises NetworkFault, for as long as tries are left."""
    tries: dict[str, Tries] = {}
    while True:
        try:
            return download()
        except NetworkFault as fault:
            if not tries.setdefault(fault.step, Tries()).wait_for_next(fault.said):
                raise
        announce()


def run(name: str, program: Callable[[], Finished]) -> Finished:
    """Run a program that may download. Any failure that it returns is not the network's."""

    def once() -> Finished:
        done = program()
        if done.code and is_fault(said := done.stderr.strip() or done.stdout.strip()):
            shown = "\n".join(said.splitlines()[-8:])
            raise NetworkFault(f"the network failed while {name} was downloading:\n{shown}", said=said)
        return done

    return retrying(once)
