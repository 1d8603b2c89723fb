"""Print docs/cli.md from the commands' own help."""

import click

from buildkit.cli import main


def section(command: click.Command, context: click.Context) -> str:
    return f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"


root = click.Context(main, info_name="ray-buildkit", terminal_width=110, **main.context_settings)
print("# Commands\n\nGenerated from `--help` by `make generate`.\n")
print("A `GLOB` matches the ids of images and targets; `default` names the image that `latest` stands for.\n")
print(section(main, root), end="")
for name, command in main.commands.items():
    print("\n" + section(command, click.Context(command, root, name)), end="")
