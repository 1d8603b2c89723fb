"""Print docs/cli.md from the commands' own help. An option that several commands share is described once."""

import inspect
from collections import Counter

import click

from buildkit.cli import main

ROOT = click.Context(main, info_name="ray-buildkit", **main.context_settings)
TOLD_ONCE = ("--json", "--debug", "--operator-source", "--operator-version", "--operator-repository")


def options_of(command: click.Command) -> list[tuple[str, str]]:
    """Each option as it is typed, with its help."""
    records = (each.get_help_record(ROOT) for each in command.params if isinstance(each, click.Option))
    return [record for record in records if record]


def table(options: list[tuple[str, str]]) -> str:
    cells = ((typed.replace("|", r"\|"), " ".join(said.split())) for typed, said in options)
    rows = (f"| `{typed}` | {said} |" for typed, said in cells)
    return "\n".join(["| Option | Meaning |", "|---|---|", *rows])


def flag(typed: str) -> str:
    return next(word for word in typed.split() if word.startswith("--"))


def shared_options() -> list[tuple[str, str]]:
    """A flag that means different things to different commands is shared only in its commonest meaning."""
    counts = Counter(option for command in main.commands.values() for option in options_of(command))
    by_flag: dict[str, tuple[str, str]] = {}
    for option, count in counts.most_common():
        if count > 1:
            by_flag.setdefault(flag(option[0]), option)
    return list(by_flag.values())


def section(command: click.Command, shared: list[tuple[str, str]]) -> list[str]:
    context = click.Context(command, ROOT, command.name)
    about, _, examples = inspect.cleandoc(command.help or "").partition("\b\n")
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    shown = [usage, *(line.strip() for line in examples.splitlines()[1:])]
    parts = [f"### {command.name}", about.strip(), "```text\n" + "\n".join(shown) + "\n```"]
    if own := [option for option in options_of(command) if option not in shared]:
        parts.append(table(own))
    flags = (flag(option[0]) for option in options_of(command) if option in shared)
    if common := [f"`{each}`" for each in flags if each not in TOLD_ONCE]:
        parts.append(f"[Shared options](#shared-options): {', '.join(common)}.")
    return parts


def page() -> str:
    shared = shared_options()
    parts = [
        "# Commands",
        "Generated from `--help` by `make generate`. `ray-buildkit --version` prints the version.",
        "A `GLOB` matches the ids of images and targets; `default` names the image that `latest` stands for.",
        "Each command but `schema` and `completion` takes `--json` and `--debug`. Each that takes a `GLOB` also takes\n"
        "`--operator-source`, `--operator-version` and `--operator-repository`.",
        inspect.cleandoc(main.help or "").splitlines()[-1],
    ]
    for heading, commands in main.sections.items():
        parts.append(f"## {heading}")
        parts += [part for command in commands for part in section(command, shared)]
    return "\n\n".join([*parts, "## Shared options", table(shared)])


print(page())
