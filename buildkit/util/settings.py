"""What belongs to the machine and not to the matrix: CAs, proxies and mirrors, from the environment."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from buildkit.errors import NotReady
from buildkit.util import logins, pip_config, trust
from buildkit.util.redact import without_login
from buildkit.util.uv_config import UvConfig, from_variable

_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "all_proxy")
_BUNDLES = ("RAY_BUILDKIT_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
_GO = ("GOSUMDB", "GONOSUMDB", "GONOPROXY", "GOPRIVATE")


def _first(*names: str) -> str | None:
    return next((value for name in names if (value := os.environ.get(name))), None)


def own_ca_bundle() -> Path | None:
    """The user's CA bundle, if one is set."""
    variable = next((name for name in _BUNDLES if os.environ.get(name)), None)
    if variable is None:
        return None
    bundle = Path(os.environ[variable])
    if not bundle.is_file():
        raise NotReady(f"the CA bundle {bundle} does not exist.", f"Correct or unset {variable}.")
    if not (os.access(bundle, os.R_OK) and trust.certificates(bundle)):
        remedy = f"Correct {variable}. To convert a binary certificate: `openssl x509 -inform der -in FILE`."
        raise NotReady(f"no PEM certificate can be read from the CA bundle {bundle}.", remedy)
    return bundle


def ca_bundle() -> Path | None:
    """If the user has set a CA bundle, a file that holds it and the system's roots."""
    own = own_ca_bundle()
    return trust.with_system_roots(own) if own else None


def export_ca_bundle() -> None:
    """Hand that file to the clients that know only SSL_CERT_FILE: the conda solver, cosign and syft."""
    with suppress(NotReady):  # a command that needs the network will say so
        if bundle := ca_bundle():
            os.environ["SSL_CERT_FILE"] = str(bundle)


def insecure_registries() -> list[str]:
    """The hosts that may be reached over plain HTTP."""
    return (_first("RAY_BUILDKIT_INSECURE_REGISTRIES") or "").replace(",", " ").split()


def base_mirror() -> str | None:
    """A registry whose images stand in for Docker Hub's."""
    return _first("RAY_BUILDKIT_BASE_MIRROR")


class _Named(Protocol):
    """The matrix's `indexes`."""

    @property
    def python(self) -> str | None: ...
    @property
    def conda(self) -> str | None: ...
    @property
    def go(self) -> str | None: ...
    @property
    def apt_snapshot(self) -> str | None: ...


def is_public_index(url: str) -> bool:
    """Whether a URL is that of the public Python index, for which any mirror may stand."""
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    return _is_same(url, PYPI_SIMPLE_ENDPOINT)


def _is_same(one: str, other: str) -> bool:
    return without_login(one).rstrip("/") == without_login(other).rstrip("/")


def python_mirror(own: str | None, folders: Sequence[Path]) -> str | None:
    """The URL of the default index, with its login. uv's settings may give that index a name, for its variables."""
    folders = folders or [Path.cwd()]
    configs = [UvConfig(folder) for folder in folders]
    listed = [(config, index) for config in configs for index in config.indexes if "://" in index.url]
    if variable := _first("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        listed.insert(0, (configs[0], from_variable(variable, default=True)))
    defaults = (index.url for _, index in listed if index.default and not (index.flat or index.explicit))
    url = own or next(defaults, None)
    if not url or (_first("PIP_INDEX_URL") and not (own or variable)):
        for pip in map(pip_config.read, folders):
            # Beside the public index, pip's main one is no mirror but a private one.
            if pip.listed("index-url") and not any(map(is_public_index, pip.listed("extra-index-url"))):
                url = pip.with_login(pip.indexes[0])
                break
    if not url:
        return None
    same = [(config, index) for config, index in listed if _is_same(index.url, url)]
    name = next((index.name for _, index in same if index.name), "default")
    return (same[0][0] if same else configs[0]).with_login(url, name)


@dataclass(frozen=True)
class Mirrors:
    """None is the client's own default. A URL may hold a password, so none is ever shown or stored."""

    own_python: str | None = field(default=None, repr=False)
    """The Python index that our own variable or the matrix names."""
    conda: str | None = field(default=None, repr=False)
    go: str | None = field(default=None, repr=False)
    apt_snapshot: str | None = field(default=None, repr=False)
    folders: Sequence[Path] = ()
    """Those of the matrix and of its projects, where the settings of uv and pip are looked for."""

    @classmethod
    def choose(cls, indexes: _Named, folders: Sequence[Path] = ()) -> "Mirrors":
        """Our own variables win over the matrix, the matrix over the clients' variables, and those over their files."""
        own_python = _first("RAY_BUILDKIT_PYTHON_INDEX") or indexes.python
        logins.remember_in(own_python or "")
        return cls(
            own_python,
            _first("RAY_BUILDKIT_CONDA_CHANNEL") or indexes.conda,
            _first("RAY_BUILDKIT_GO_PROXY") or indexes.go or _first("GOPROXY"),
            _first("RAY_BUILDKIT_APT_SNAPSHOT") or indexes.apt_snapshot,
            tuple(folders),
        )

    @cached_property
    def python(self) -> str | None:
        """The default Python index. It is found when it is first needed, since that may run pip and a keyring."""
        return python_mirror(self.own_python, self.folders)

    def variables(self) -> dict[str, str]:
        """The environment of a step that downloads."""
        values = {
            "UV_DEFAULT_INDEX": self.python,
            "PIP_INDEX_URL": self.python,
            "CONDA_CHANNEL": self.conda,
            "GOPROXY": self.go,
            "APT_SNAPSHOT": self.apt_snapshot,
            **{name: _first(name) for name in _GO},
            **{spelt: _first(name, name.upper()) for name in _PROXIES for spelt in (name, name.upper())},
        }
        return {name: value for name, value in values.items() if value}
