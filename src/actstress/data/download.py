"""Reading a built-in data set from the first of its sources that has it."""

import time
from collections.abc import Callable, Iterable, Sequence
from io import BytesIO
from urllib.request import Request, urlopen

from actstress.support.errors import UserError

USER_AGENT = "actstress"  # some servers reject Python's default
SOCKET_TIMEOUT_SECONDS = 15.0
DOWNLOAD_TIMEOUT_SECONDS = 600.0


def read_first_source[T](
    name: str,
    sources: Sequence[str],
    list_mirrors: Callable[[], Iterable[str]],
    read_location: Callable[[str], T],
    file_description: str,
) -> T:
    """Return the first result of `read_location`, which raises `UserError` for a bad location.

    Args:
        name: The data set's name.
        sources: Each is "bundled", "mirrors", a directory or a URL.
        list_mirrors: Returns the URLs that "mirrors" stands for.
        read_location: Reads the data set from a source other than "mirrors".
        file_description: What a location must hold, for the error message.
    """
    failures = []
    for source in sources:
        for location in list_mirrors() if source == "mirrors" else [source]:
            try:
                return read_location(location)
            except UserError as error:
                failures.append(f"[{location}] {error}")
    raise UserError(
        f"no source has {name}: {'; '.join(failures)}. "
        f"Add a directory or URL with {file_description} to data.sources"
    )


def download_file(url: str, max_bytes: int) -> BytesIO:
    """Download `url` into memory, stopping once `max_bytes` have been received."""
    deadline = time.monotonic() + DOWNLOAD_TIMEOUT_SECONDS
    content = BytesIO()
    request = Request(url, headers={"User-Agent": USER_AGENT})
    with urlopen(request, timeout=SOCKET_TIMEOUT_SECONDS) as response:
        while content.tell() < max_bytes and (chunk := response.read1(2**20)):
            content.write(chunk)
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"download of {url} timed out after {DOWNLOAD_TIMEOUT_SECONDS:g} s "
                    f"({content.tell():,} bytes received)"
                )
    content.seek(0)
    return content
