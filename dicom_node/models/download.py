"""Fetching a published model's archives. Only `models pull` calls this."""

import hashlib
import math
import ssl
from pathlib import Path

import httpx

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
    try:
        with (
            httpx.Client(
                headers={"User-Agent": NAME, "Accept-Encoding": "identity"},
                verify=ssl.create_default_context(),  # the system's authorities, as a proxy needs
                timeout=TIMEOUT_SECONDS,
                follow_redirects=True,
            ) as client,
            client.stream("GET", url) as response,
        ):
            _save(url, response, path, progress)
    # The last two are for a proxy in the environment that httpx cannot use, such as SOCKS.
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError) as error:
        raise DownloadError(f"{url} cannot be fetched: {error}") from error


def _save(url: str, response: httpx.Response, path: Path, progress: Progress) -> None:
    if not response.is_success:  # httpx's own error quotes a redirect's URL, which may be signed
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        raise DownloadError(f"{url} cannot be fetched: {status}")
    size = int(response.headers.get("Content-Length", 0))
    try:
        with path.open("wb") as file:
            for done, chunk in enumerate(response.iter_raw(_MEGABYTE), 1):
                if max(size, response.num_bytes_downloaded) > MAX_BYTES:
                    raise InputError(f"{url} is over the limit of {MAX_BYTES // 2**30} GB")
                file.write(chunk)
                progress(f"{path.name}, MB", done, math.ceil(size / _MEGABYTE) or done + 1)
    except httpx.HTTPError as error:
        received = f"{response.num_bytes_downloaded:,}" + (f" of {size:,}" if size else "")
        message = f"the download of {url} was truncated at {received} bytes: {error}"
        raise DownloadError(message) from error


def offline_steps(model: Published) -> list[str]:
    return [
        "To install it with no network, download these on another machine:",
        *(f"  {archive.url}" for archive in model.archives.values()),
        "Copy them, still zipped, into one folder here, and run:",
        f"  {NAME} models pull {model.name} --from FOLDER",
    ]
