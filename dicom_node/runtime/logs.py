"""The process's own log lines. They name studies by UID, never patients."""

import json
import logging
import os
import sys
import threading
import traceback
import warnings
from datetime import UTC, datetime

# Children are started afresh, and learn from this that they are part of a service.
_INHERITED = "DICOM_NODE_SERVICE_LOG_FORMAT"
_TEXT = "%(asctime)s %(levelname)s %(message)s"
_OUR_PACKAGES = ("dicom_node", "pipelines", "storage")

logger = logging.getLogger(__name__)


def _redacted(error: BaseException) -> str:
    """A library's error may quote a tag or a row, so most are given by their type alone."""
    kind = type(error)
    if isinstance(error, OSError) and error.errno is not None:
        return str(error)
    if kind.__module__.partition(".")[0] in _OUR_PACKAGES:
        return str(error)
    if getattr(error, "sqlite_errorname", None):  # such as a damaged log; SQLite quotes no value
        return str(error)
    if any(base.__name__ == "OperationalError" for base in kind.__mro__):
        # Of the connection or the disk. Any statement or row follows on further lines.
        return str(error).partition("\n")[0]
    return kind.__name__


def _trace(error: BaseException) -> str:
    """With its causes, the first one first. Even our own errors may carry a library's text."""
    chain = [error]
    while (cause := chain[0].__cause__ or chain[0].__context__) and cause not in chain:
        chain.insert(0, cause)
    parts = []
    for link in chain:
        detail = f": {link.strerror}" if isinstance(link, OSError) and link.errno else ""
        frames = "".join(traceback.format_tb(link.__traceback__))
        parts.append(f"Traceback (most recent call last):\n{frames}{type(link).__name__}{detail}")
    return "\n".join(parts)


class _ServiceFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        def safe(value: object) -> object:
            return _redacted(value) if isinstance(value, BaseException) else value

        message, given = str(safe(record.msg)), record.args
        if given:
            message %= tuple(map(safe, given)) if isinstance(given, tuple) else given
        error = record.exc_info[1] if record.exc_info else None
        trace = {"traceback": _trace(error)} if error else {}
        if not self._as_json:
            line = f"{self.formatTime(record)} {record.levelname} {message}"
            return "\n".join([line, *trace.values()])
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": at, "level": record.levelname, "logger": record.name}
        return json.dumps(fields | {"pid": record.process, "message": message} | trace)


class _ServiceHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
        """The default would print the record's arguments."""
        if not isinstance(sys.exception(), OSError):
            logger.error("%s:%d logged a malformed line", record.pathname, record.lineno)


def set_up_logging() -> None:
    if log_format := os.environ.get(_INHERITED):
        _take_over_output(as_json=log_format == "json")
    else:
        logging.basicConfig(level=logging.WARNING, format=_TEXT)
    logging.getLogger("dicom_node").setLevel(logging.INFO)
    # These quote their input. What matters in their messages is reported by the node itself.
    for library in ("pydicom", "pynetdicom", "highdicom", "python_multipart", "fpdf"):
        theirs = logging.getLogger(library)
        theirs.setLevel(logging.CRITICAL)
        # The level alone is not enough: pydicom sets its own when it is imported.
        theirs.handlers, theirs.propagate = [logging.NullHandler()], False
        warnings.filterwarnings("ignore", module=library)


def log_as_service(log_format: str) -> None:
    """For a process whose output is collected, and for all that it starts."""
    os.environ[_INHERITED] = log_format
    set_up_logging()


def report_fatal(error: Exception) -> None:
    """Say why a command gives up."""
    if os.environ.get(_INHERITED) == "json":
        logger.error("%s", str(error))
    else:
        print(f"error: {error}", file=sys.stderr)


def _take_over_output(as_json: bool) -> None:
    handler = _ServiceHandler()
    handler.setFormatter(_ServiceFormatter(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    # DBOS writes in a format of its own, unless it finds a handler in place.
    logging.getLogger("dbos").handlers = [logging.NullHandler()]

    def uncaught(error: BaseException | None) -> None:
        if not isinstance(error, SystemExit):
            logger.error("an error was not caught", exc_info=error)

    def warned(_text: object, kind: type[Warning], file: str, line: int, *_: object) -> None:
        logger.warning("%s at %s:%d", kind.__name__, file, line)

    sys.excepthook = lambda _kind, error, _frames: uncaught(error)
    threading.excepthook = lambda raised: uncaught(raised.exc_value)
    sys.unraisablehook = lambda raised: uncaught(raised.exc_value)
    warnings.showwarning = warned  # type: ignore[assignment]
