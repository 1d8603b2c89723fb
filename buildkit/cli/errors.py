"""The one place where errors and signals become an exit status, and with --json a document."""

import errno
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import click

from buildkit.cli import output
from buildkit.errors import BadInput, BuildkitError, NotReady
from buildkit.util.markdown import printable_lines
from buildkit.util.redact import redact

_INTERRUPTED = 130


def _as_error(error: Exception) -> BuildkitError:
    if isinstance(error, BuildkitError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return NotReady(
            "the disk is full.", "Free some space, for example with `ray-buildkit prune`, and run this again."
        )
    if isinstance(error, OSError) and error.filename:
        return NotReady(f"{error.filename}: {error.strerror}.", "Check that path and its permissions.")
    return BuildkitError(
        f"unexpected {type(error).__name__}: {error}", "Run it again with --debug, and report the traceback."
    )


def _document(cause: str, remedy: str, status: int) -> None:
    output.document({"error": {"cause": cause, "remedy": remedy, "status": status}})


@contextmanager
def usage_errors(*, as_json: bool) -> Iterator[None]:
    """click prints them itself, on standard error."""
    try:
        yield
    except click.UsageError as error:
        message = redact(error.format_message())
        if as_json:
            _document(message, "Add --help to see the options.", BadInput.exit_code)
        if message != error.format_message():
            raise click.UsageError(message, error.ctx) from None
        raise


@contextmanager
def reported(*, as_json: bool, debug: bool) -> Iterator[None]:
    """Around a command's work."""
    # A cancelled CI job or a closed terminal must clean up as Ctrl-C does, unless nohup says otherwise.
    endings = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]
    previous = {each: signal.signal(each, signal.default_int_handler) for each in endings}
    try:
        yield
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        if as_json:
            _document("interrupted.", "Run the command again: it goes on where it stopped.", _INTERRUPTED)
        raise SystemExit(_INTERRUPTED) from None
    except (click.ClickException, BrokenPipeError):
        raise
    except Exception as caught:
        if debug:
            click.echo(redact(traceback.format_exc()), err=True)
        error = _as_error(caught)
        click.echo(f"{click.style('Error:', fg='red', bold=True)} {printable_lines(str(error))}", err=True)
        if as_json:
            _document(error.cause, error.remedy, error.exit_code)
        raise SystemExit(error.exit_code) from None
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
