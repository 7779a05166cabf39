"""`users`. It works whether or not the node is running."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli.display import say, show_table
from dicom_node.cli.options import Config, settings_from
from pipelines.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from dicom_node.config.settings import Settings
    from storage.tables.accounts import User

users = typer.Typer(help="Manage who may use the web pages and the API.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The name that they sign in with.")]
Roles = Annotated[
    list[str], typer.Option("--role", help="radiologist, senior or administrator; may be repeated.")
]
FromStdin = Annotated[
    bool, typer.Option("--password-stdin", help="Read a password, and print no link.")
]


@contextmanager
def _changing(
    settings: Settings, name: str, new: tuple[list[str], str] | None = None
) -> Iterator[tuple[Session, User]]:
    """The user, made first from `new` roles and full name if given."""
    from dicom_node.accounts import users
    from dicom_node.runtime.database import migrated_database

    with migrated_database(settings) as database, database.write() as session:
        user = users.add(session, name, *new) if new else users.find(session, name)
        if user is None:
            raise InputError(f"there is no user {name}; see `pancreas-node users list`")
        yield session, user


def _set_password_or_invite(
    config: Config, name: str, stdin: bool, new: tuple[list[str], str] | None = None
) -> None:
    from dicom_node.accounts import users

    settings, password_hash = settings_from(config), None
    if stdin:
        password_hash = users.hash_password(
            typer.prompt("Password", hide_input=True, confirmation_prompt=True)
            if sys.stdin.isatty()
            else sys.stdin.readline().rstrip("\r\n")
        )
    with _changing(settings, name, new) as (session, user):
        if not new:
            users.note_reset(user, "a command")
        if password_hash:
            users.set_password(session, user, password_hash)
            line = f"{user.name} signs in at {settings.web.address}"
        else:
            link = users.invite(session, settings.web, user)
            hours = users.INVITATION_HOURS
            line = f"{user.name} chooses a password, once and within {hours} hours, at {link}"
    say(line)


@users.command()
def add(
    name: Name,
    roles: Roles,
    full_name: Annotated[str, typer.Option(help="As signed reports name them.")] = "",
    stdin: FromStdin = False,
    config: Config = None,
) -> None:
    """Add a user, and print the link at which they choose a password."""
    _set_password_or_invite(config, name, stdin, (roles, full_name))


@users.command()
def reset(name: Name, stdin: FromStdin = False, config: Config = None) -> None:
    """End a user's password, sessions and tokens, and print a new link."""
    _set_password_or_invite(config, name, stdin)


@users.command("list")
def list_users(config: Config = None) -> None:
    """Show each user's roles, state and tokens."""
    from dicom_node.accounts import users
    from dicom_node.runtime.database import readable_database
    from storage import credentials

    def row(session: Session, user: User) -> tuple[str, ...]:
        enabled = "provider" if user.issuer else "active" if user.password_hash else "no password"
        state = "disabled" if user.disabled else enabled
        tokens = (f"{t.label} until {t.expires:%F}" for t in credentials.tokens(session, user))
        return user.name, user.full_name, ", ".join(user.roles), state, "; ".join(tokens)

    rows = []
    with readable_database(settings_from(config)) as database:
        if database:
            with database.read() as session:
                rows = [row(session, user) for user in users.everyone(session)]
    show_table(["name", "full name", "roles", "state", "tokens"], rows)


@users.command("roles")
def set_roles(name: Name, roles: Roles, config: Config = None) -> None:
    """Replace a user's roles. It holds from their next request."""
    from dicom_node.accounts import users

    with _changing(settings_from(config), name) as (_, user):
        users.set_roles(user, roles)
    say(f"{user.name} is {' and '.join(user.roles)}")


@users.command("full-name")
def set_full_name(
    name: Name,
    full_name: Annotated[str, typer.Argument(help="As signed reports name them.")],
    config: Config = None,
) -> None:
    """Set the name that a user's reports are signed with from now on."""
    from dicom_node.accounts import users

    with _changing(settings_from(config), name) as (_, user):
        users.require_local(user)
        user.full_name = users.checked_full_name(full_name)
    say(f"{user.name} signs as {user.full_name or user.name}")


def _set_disabled(config: Config, name: str, is_disabled: bool) -> None:
    from dicom_node.accounts import users

    with _changing(settings_from(config), name) as (session, user):
        users.set_disabled(session, user, is_disabled)
    say(f"{user.name} is {'disabled' if is_disabled else 'enabled'}")


@users.command()
def disable(name: Name, config: Config = None) -> None:
    """Disable a user, and end their sessions and tokens."""
    _set_disabled(config, name, is_disabled=True)


@users.command()
def enable(name: Name, config: Config = None) -> None:
    """Let a disabled user sign in again."""
    _set_disabled(config, name, is_disabled=False)


@users.command()
def token(
    name: Name,
    label: Annotated[str, typer.Option(help="What it is for; `revoke` takes this.")] = "api",
    days: Annotated[int, typer.Option(min=1, max=730, help="How long it lasts.")] = 90,
    config: Config = None,
) -> None:
    """Print a new token for the API. It has the user's roles, and is not shown again."""
    from dicom_node.accounts import users
    from storage import credentials
    from storage.tables.accounts import CredentialKind

    with _changing(settings_from(config), name) as (session, user):
        users.require_enabled(user)
        secret = credentials.issue(session, CredentialKind.TOKEN, user, timedelta(days=days), label)
    print(secret)


@users.command()
def revoke(
    name: Name,
    label: Annotated[str | None, typer.Option(help="Only the tokens with this label.")] = None,
    config: Config = None,
) -> None:
    """End a user's tokens."""
    from storage import credentials

    with _changing(settings_from(config), name) as (session, user):
        ended = [t for t in credentials.tokens(session, user) if label in (None, t.label)]
        if not ended:
            raise InputError(f"{user.name} has no such token; see `pancreas-node users list`")
        for credential in ended:
            session.delete(credential)
    say(f"ended {len(ended)} token(s) of {user.name}")
