"""The audit trail of the commands. Each command is listed in `AUDITED` or in `EXEMPT`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any

import typer
from typer.main import get_command_name
from typer.models import CommandInfo

from dicom_node.cli.options import settings_from
from dicom_node.runtime.startup import heavy_imports

if TYPE_CHECKING:
    from dicom_node.config.settings import Settings
    from storage.tables.accounts import AuditEntry

STUDY_PARAMETERS = ("study_uid", "study")


@dataclass(frozen=True)
class AuditRule:
    # As the pages call the same thing. For a command that may only look, it depends on the options.
    action: str | Callable[[Mapping[str, Any]], str]
    only: tuple[str, ...] | None = None  # the parameters that are recorded; else all that are given
    unless: str = ""  # an option with which the command leaves the node alone
    creates_log: bool = False  # so it is recorded afterwards


AUDITED = {
    "migrate": AuditRule("migrate"),
    "log": AuditRule("search log"),
    "rerun": AuditRule("rerun"),
    "resend": AuditRule("resend"),
    "cancel": AuditRule("cancel deliveries"),
    "resolve": AuditRule(lambda given: "resolve study" if given["keep"] else "view study"),
    "withdraw": AuditRule("withdraw study"),
    "merge": AuditRule(lambda given: "merge patients" if given["old_id"] else "list merges"),
    "fetch": AuditRule("fetch"),
    "backup": AuditRule("back up"),
    "restore": AuditRule("restore", unless="check", creates_log=True),
    "cases list": AuditRule("search cases"),
    "cases show": AuditRule("view case"),
    # Not the verdicts: an administrator may be the case's other reader.
    "cases read": AuditRule(
        lambda given: "preview report" if given["only_preview"] else "sign reading",
        only=("reader", "senior", "arbitrate", "correct"),
    ),
    "cases flag": AuditRule("flag case", only=("reader",)),
    "outcomes import": AuditRule("import outcomes", unless="cohort"),
    "evaluate site": AuditRule("evaluate site"),
    "users add": AuditRule("add user"),
    "users reset": AuditRule("reset password"),
    "users roles": AuditRule("set roles"),
    "users full-name": AuditRule("set full name"),
    "users disable": AuditRule("disable user"),
    "users enable": AuditRule("enable user"),
    "users token": AuditRule("make token"),
    "users revoke": AuditRule("revoke tokens"),
    "dataset export": AuditRule("export dataset"),
    "models pull": AuditRule("pull model", only=("name",)),  # a mirror's URL may hold a password
    "models add": AuditRule("add model"),
    "models use": AuditRule("use model"),
    "models shadow": AuditRule("shadow model"),
    "models remove": AuditRule("remove model"),
}
# By the reason. A group's name stands for all its commands.
EXEMPT = {
    "it is the node, which audits its users' requests": ("serve", "worker", "demo"),
    "it shows no patient and changes nothing": ("check", "retention", "users list", "models list"),
    "it works on the user's own files, and not on the node's studies": (
        "run",
        "features",
        "dataset import",
        "models check",
        "models compare",
        "train",
        "evaluate gland",
        "evaluate gland-mr",
        "evaluate subregion",
        "evaluate pdac",
        "evaluate lesions",
        "evaluate pcn",
        "evaluate adpkd",
        "evaluate triage",
    ),
}


def commands_of(app: typer.Typer, prefix: str = "") -> Iterator[tuple[str, CommandInfo]]:
    for command in app.registered_commands:
        assert command.callback is not None
        yield prefix + (command.name or get_command_name(command.callback.__name__)), command
    for group in app.registered_groups:
        assert group.typer_instance is not None
        yield from commands_of(group.typer_instance, f"{prefix}{group.name} ")


def audit_commands(app: typer.Typer) -> None:
    for name, command in commands_of(app):
        if command.callback and name in AUDITED:
            command.callback = _audited(command.callback, AUDITED[name])


def _audited(command: Callable[..., None], rule: AuditRule) -> Callable[..., None]:
    @wraps(command)
    def run(**arguments: Any) -> None:
        if arguments.get(rule.unless):
            return command(**arguments)
        with heavy_imports():
            settings, entry = settings_from(arguments["config"]), _entry(command, rule, arguments)
        # Before the command runs, so that nothing is shown or done unaudited.
        is_saved = not rule.creates_log and _save(settings, entry)
        try:
            command(**arguments)
        except (Exception, KeyboardInterrupt) as error:
            # A closed pipe, as in `log | head`, has shown its patients.
            is_done = isinstance(error, BrokenPipeError) or getattr(error, "exit_code", 1) == 0
            if is_saved and not is_done:
                entry.outcome = "failed"
                _save(settings, entry)
            raise
        if not is_saved:  # it may have created or migrated the log
            _save(settings, entry)

    return run


def _entry(
    command: Callable[..., None], rule: AuditRule, arguments: Mapping[str, Any]
) -> AuditEntry:
    from storage.tables.accounts import MAX_AUDIT_DETAIL, AuditEntry

    parameters = inspect.signature(command).parameters
    given = {
        name: " ".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in arguments.items()
        if name != "config" and value not in (None, [], parameters[name].default)
    }
    study_uid = next((given.pop(name).strip() for name in STUDY_PARAMETERS if name in given), None)
    detail = ", ".join(f"{k}: {v}" for k, v in given.items() if rule.only is None or k in rule.only)
    return AuditEntry(
        user_name="(command)",
        address=f"uid {os.environ.get('SUDO_UID', os.getuid())}",
        action=rule.action if isinstance(rule.action, str) else rule.action(arguments),
        study_uid=study_uid and _storable(study_uid),
        detail=_storable(detail)[:MAX_AUDIT_DETAIL],
    )


def _storable(text: str) -> str:
    """An argument may hold bytes that are no UTF-8, as a folder's name can."""
    return text.encode(errors="replace").decode()


def _save(settings: Settings, entry: AuditEntry) -> bool:
    """False if there is no log yet, or only an earlier release's, which is left as it is."""
    from dicom_node.runtime.database import unmigrated_database
    from storage.database import REVISION

    with unmigrated_database(settings) as database:
        if database is None or database.revision() != REVISION:
            return False
        with database.write(in_turn=False) as session:
            session.add(entry)
    return True
