"""Writes docs/reference.md from the settings, the commands and the cyst features: `make docs`.

A setting is described by the comment at the end of its line, or else on the line above.
"""

import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import typer
from pydantic_core import to_jsonable_python

from dicom_node.cli import app
from dicom_node.config.routing import Condition
from dicom_node.config.section import ConfigSection
from dicom_node.config.settings import Settings
from pipelines.pcn.feature_list import FEATURES

PAGE = Path(__file__).with_name("reference.md")
TEMPLATE = """\
# Reference

<!-- Written by `make docs`. Edit the code, not this page. -->

## Settings

Commands read `--config FILE`, or else `./config.yaml`. Relative paths start at that file's folder.
The environment overrides the file: `PANCREAS_NODE__PORT=104` sets `node.port`, and lists are
written as JSON. Defaults are in parentheses.

{settings}

## Commands

Each follows `pancreas-node`, and its `--help` explains the options.

{commands}

## Cyst features

These are the columns of `pancreas-node features`. A key ends in its unit.

{features}
"""


def item(text: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
    )


def description(section: type[ConfigSection], key: str) -> str:
    """From the nearest class that has a comment for this key."""
    for owner in section.__mro__[: section.__mro__.index(ConfigSection)]:
        if key in inspect.get_annotations(owner):
            pattern = rf"^    {key}: .*  # (.+)|^    # (.+)\n    {key}: "
            if found := re.search(pattern, inspect.getsource(owner), re.MULTILINE):
                text = (found[1] or found[2]).rstrip(".")
                return f"{text[0].upper()}{text[1:]}."
    raise SystemExit(f"{section.__name__}.{key} needs a comment that describes it")


def default(value: Any) -> str:
    """Empty for no value, and for a list of conditions, which config.yaml shows."""
    if value in (None, "", []) or isinstance(value, list):
        return ""
    return " ({})".format(json.dumps(to_jsonable_python(value)).replace('"', ""))


def section_in(annotation: Any) -> type[ConfigSection] | None:
    """Also within a list, or beside None."""
    for kind in (annotation, *get_args(annotation)):
        if inspect.isclass(kind) and issubclass(kind, ConfigSection):
            return kind
    return None


def settings() -> Iterator[str]:
    """A class that serves in several places is described once, under all their names."""
    places: dict[type[ConfigSection], list[str]] = {}

    def visit(section: type[ConfigSection], path: str) -> None:
        places.setdefault(section, []).append(path)
        for key, field in section.model_fields.items():
            if inner := section_in(field.annotation):
                visit(inner, f"{path}.{key}".lstrip("."))

    visit(Settings, "")
    for section, paths in places.items():
        items = [
            item(
                f"`{key}`{'' if field.is_required() else default(field.default)}: "
                f"{description(section, key)}"
            )
            for key, field in section.model_fields.items()
            if not section_in(field.annotation) or field.annotation == list[Condition]
        ]
        title = "A routing condition" if section is Condition else ", ".join(paths)
        if items:
            yield "\n".join([f"### {title or 'Top level'}\n", *items])


def commands(command: Any, words: tuple[str, ...] = ()) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            yield from commands(inner, (*words, name))
        return
    usage, options = list(words), []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            name = parameter.metavar or parameter.name.upper()
            usage.append(name if parameter.required else f"[{name}]")
        elif parameter.required:
            usage += [parameter.opts[0], parameter.name.upper()]
        elif parameter.name != "config":
            options.append(f"`{parameter.opts[0]}`")
    summary = " ".join(command.help.partition("\n\n")[0].split())
    yield item(f"`{' '.join(usage)}`: {summary} {', '.join(options)}")


def reference() -> str:
    return TEMPLATE.format(
        settings="\n\n".join(settings()),
        commands="\n".join(commands(typer.main.get_command(app))),
        features="\n".join(item(f"`{f.key}`: {f.definition}.") for f in FEATURES.values()),
    )


if __name__ == "__main__":
    PAGE.write_text(reference())
