"""Fetching a published model's archives. Only `models pull` calls this."""

import hashlib
import http.client
import urllib.request
from pathlib import Path

from dicom_node import NAME
from pipelines.errors import InputError
from pipelines.models.published import Archive, Published
from pipelines.progress import Progress

MAX_BYTES = 8 * 2**30
TIMEOUT_SECONDS = 30
_MEGABYTE = 10**6


class DownloadError(InputError):
    """No server gave the file; copying it by other means would help."""


def fetch(archive: Archive, mirror: str | None, scratch: Path, progress: Progress) -> Path:
    """From its publisher, or by its file name from `mirror`, which is a URL or a folder."""
    if mirror and not mirror.lower().startswith(("http://", "https://")):
        path = Path(mirror).expanduser() / archive.file_name
        if not path.parent.is_dir():
            raise InputError(
                f"--from takes a URL or the folder that holds the zip files, not {mirror}"
            )
        if not path.is_file():
            raise InputError(f"{path} is missing; it is published at {archive.url}")
    else:
        path = scratch / archive.file_name
        url = f"{mirror.rstrip('/')}/{archive.file_name}" if mirror else archive.url
        _download(url, path, progress)
    if archive.md5:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        if found.hexdigest() != archive.md5:
            raise InputError(
                f"{archive.file_name} fails its checksum: its MD5 is {found.hexdigest()}, and "
                f"{archive.md5} is published. It is truncated, damaged or another file"
            )
    return path


def _download(url: str, path: Path, progress: Progress) -> None:
    with path.open("wb") as file:
        try:
            request = urllib.request.Request(url, headers={"User-Agent": NAME})
            answer = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise DownloadError(f"{url} cannot be fetched: {error}") from error
        with answer:
            size = answer.length or 0
            while max(size, file.tell()) <= MAX_BYTES:
                try:
                    chunk = answer.read(_MEGABYTE)
                except (OSError, http.client.HTTPException) as error:
                    raise DownloadError(f"the download of {url} broke off: {error}") from error
                if not chunk:
                    break
                file.write(chunk)
                done = -(-file.tell() // _MEGABYTE)
                progress(f"{path.name}, MB", done, -(-size // _MEGABYTE) or done + 1)
            else:
                raise InputError(f"{url} is over the limit of {MAX_BYTES // 2**30} GB")
        if file.tell() < size:
            raise DownloadError(
                f"the download of {url} was truncated at {file.tell():,} of {size:,} bytes"
            )


def offline_steps(model: Published) -> list[str]:
    return [
        "To install it with no network, download these on another machine:",
        *(f"  {archive.url}" for archive in model.archives.values()),
        "Copy them, still zipped, into one folder here, and run:",
        f"  {NAME} models pull {model.name} --from FOLDER",
    ]
