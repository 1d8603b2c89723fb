"""Secrets and service accounts that manifests name but do not hold. In a real cluster, they exist already."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from buildkit.errors import first_few
from buildkit.kuberay.manifests import entries, mappings
from buildkit.runtime.kubernetes.kubectl import Object
from buildkit.runtime.kubernetes.view import name_of


def secret(name: str, values: Mapping[str, str]) -> Object:
    """A Secret with these values."""
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": dict(values)}


@dataclass
class StandIns:
    """What to create before the manifests are applied."""

    env: Mapping[str, str]
    """The values of `test.env`."""
    secrets: dict[str, dict[str, str]] = field(default_factory=dict)
    accounts: list[str] = field(default_factory=list)
    invented: list[str] = field(default_factory=list)
    """The variables and keys that got a random value, because `test.env` has none for them."""

    @classmethod
    def of(cls, documents: Any, held: list[Object], env: Mapping[str, str], tokens: Mapping[str, str]) -> "StandIns":
        """`tokens` holds the name and key of each Secret that Ray's own token is taken from."""
        made = cls(env, {name: {key: secrets.token_hex(32)} for name, key in tokens.items()})
        names = {(item["kind"], name_of(item)) for item in held} | {("ServiceAccount", "default")}
        for node in mappings(documents):
            for name, source, keys in _secrets_named(node, env):
                if isinstance(name, str) and ("Secret", name) not in names:
                    made._add(name, keys, is_optional=bool(source.get("optional")))
            account = node.get("serviceAccountName")
            if account and isinstance(account, str) and ("ServiceAccount", account) not in names:
                names.add(("ServiceAccount", account))
                made.accounts.append(account)
        return made

    def _add(self, name: str, keys: Mapping[str, str], *, is_optional: bool) -> None:
        values = self.secrets.setdefault(name, {})
        for key, variable in keys.items():
            value = self.env.get(variable, self.env.get(key))
            if value is not None:
                values[key] = value
            elif key not in values and not is_optional:
                values[key] = secrets.token_hex(16)
                self.invented.append(variable)

    @property
    def objects(self) -> list[Object]:
        accounts = [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": each}} for each in self.accounts
        ]
        return [*(secret(name, values) for name, values in self.secrets.items()), *accounts]

    @property
    def notes(self) -> list[str]:
        """What to tell the user. It holds no value."""
        named = [f"the Secret {name}" for name in self.secrets]
        named += [f"the service account {name}" for name in self.accounts]
        notes = [f"stand-ins were made for {first_few(named, 6)}"] if named else []
        if self.invented:
            notes.append(f"{first_few(self.invented, 6)} got a random value, because `test.env` has none")
        return notes


def _secrets_named(node: Object, env: Mapping[str, str]) -> Iterator[tuple[Any, Object, dict[str, str]]]:
    """Each Secret's name, the mapping that names it, and for each of its keys the variable that it fills."""
    if source := entries(node, "valueFrom", "secretKeyRef"):
        key = str(source.get("key"))
        yield source.get("name"), source, {key: str(node.get("name", key))}
    for entry in node["envFrom"] if isinstance(node.get("envFrom"), list) else ():
        if source := entries(entry, "secretRef"):
            prefix = str(entry.get("prefix") or "")
            yield (
                source.get("name"),
                source,
                {name.removeprefix(prefix): name for name in env if name.startswith(prefix)},
            )
    if source := entries(node, "secret"):  # a volume, or one source of a projected volume
        keys = [str(item["key"]) for item in mappings(source.get("items")) if "key" in item] or list(env)
        yield source.get("secretName") or source.get("name"), source, {key: key for key in keys}
