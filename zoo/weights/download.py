"""Fetches one file over HTTP, with retries, and carries on from what an earlier try left."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import requests
from urllib3.exceptions import HTTPError, InvalidHeader
from urllib3.util import Retry

from zoo.errors import Error
from zoo.host.files import file_hash
from zoo.host.progress import progress_bar

ATTEMPTS = 5
TIMEOUT = 30.0  # seconds of silence
FIRST_PAUSE = 0.5  # seconds; it doubles with each retry
LONGEST_PAUSE = 120.0
_RETRIED = (408, 429, 500, 502, 503, 504)
_CHUNK = 2**16

T = TypeVar("T")


class Downloader:
    def __init__(self, session: requests.Session, progress: Any) -> None:
        self.session = session
        self.progress = progress

    def text(self, url: str, limit: int) -> bytes:
        return _with_retries(url, lambda: b"".join(_body(self._get(url), limit)))

    def file(self, url: str, path: Path, sha256: str, limit: int) -> None:
        """Makes `path` hold the file, which has at most `limit` bytes, or removes it if its SHA-256 is another."""
        resumed = path.exists()
        if resumed and file_hash(path) == sha256:
            self.progress.update(path.stat().st_size)
            return None
        _with_retries(url, lambda: self._transfer(url, path, limit))
        if (found := file_hash(path)) == sha256:
            return None
        path.unlink()
        if resumed:  # the fault may lie in the part that we held
            return self.file(url, path, sha256, limit)
        raise Error(
            f"{shown(url)} has SHA-256 {found}, where {sha256} is expected, so nothing was installed. "
            "Try again, or set ZOO_MIRROR to a good copy."
        )

    def _transfer(self, url: str, path: Path, limit: int) -> None:
        held = path.stat().st_size if path.exists() else 0
        held = held if held < limit else 0
        response = self._get(url, held)
        if held and not response.headers.get("Content-Range", "").startswith(f"bytes {held}-"):
            held = 0
            if response.status_code != 200:
                response.close()
                response = self._get(url)
        done = self.progress.n
        self.progress.update(held)
        try:
            with response, path.open("ab" if held else "wb") as file:
                for chunk in _body(response, limit - held):
                    file.write(chunk)
                    self.progress.update(len(chunk))
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            self.progress.n = done
            raise

    def _get(self, url: str, start: int = 0) -> requests.Response:
        # requests reads its own two variables, but not the one that OpenSSL's users set.
        names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
        authorities = next(filter(None, map(os.environ.get, names)), None)
        if authorities and url.startswith("https:") and not Path(authorities).exists():
            raise Error(f"There is no CA file {authorities!r}. Check {', '.join(names)}.")
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        response = self.session.get(url, headers=headers, stream=True, timeout=TIMEOUT, verify=authorities or True)
        if not response.ok:
            response.close()
            if not (start and response.status_code == 416):  # we hold more than there is, and must start again
                response.raise_for_status()
        return response


@contextmanager
def downloader(name: str, size: int) -> Iterator[Downloader]:
    """Shows progress towards `size` bytes, on a terminal."""
    bar = progress_bar(desc=f"Fetching {name}", total=size, unit="B", unit_scale=True, disable=None, leave=False)
    with requests.Session() as session, bar:
        yield Downloader(session, bar)


def shown(url: str) -> str:
    """An address without its password or query, which may be secrets."""
    return re.sub(r"//[^/]*@", "//", url).partition("?")[0]  # not urlsplit, since the address may be malformed


def _with_retries(url: str, attempt: Callable[[], T]) -> T:
    for tried in range(1, ATTEMPTS + 1):
        pause = FIRST_PAUSE * 2 ** (tried - 1)
        try:
            return attempt()
        except requests.exceptions.SSLError as error:
            cause = f"a secure connection failed ({_root_cause(error)})"
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise Error(f"Cannot fetch {shown(url)}: {cause}. To trust a private CA, set SSL_CERT_FILE.") from None
        except requests.HTTPError as error:
            cause = f"the server answered {error.response.status_code}"
            pause = max(pause, _retry_after(error.response))
            if error.response.status_code not in _RETRIED or pause > LONGEST_PAUSE:
                break
        except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError) as error:
            cause = _root_cause(error)
        except (requests.RequestException, HTTPError) as error:
            cause = f"the address or the answer is malformed ({type(error).__name__})"
            break
        if tried < ATTEMPTS:
            time.sleep(pause)
    raise Error(f"Cannot fetch {shown(url)}: {cause}. Try again later, or set ZOO_MIRROR to a copy that you can reach.")


def _retry_after(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return f"{type(error).__name__}: {error}"


def _body(response: requests.Response, limit: int) -> Iterator[bytes]:
    with response:
        for chunk in response.iter_content(_CHUNK):
            if (limit := limit - len(chunk)) < 0:
                raise Error(f"{shown(response.url)} is larger than it should be. Set ZOO_MIRROR to a good copy.")
            yield chunk
