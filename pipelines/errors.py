"""The error that is shown to people as it stands."""


class InputError(Exception):
    """Something the user supplied cannot be used; the message says what, where and why."""
