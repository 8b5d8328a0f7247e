"""Fetches one file over HTTP, with retries, and carries on from what an earlier try left."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import requests
from urllib3.exceptions import HTTPError, InvalidHeader
from urllib3.util import Retry

from zoo.errors import Error
from zoo.host import environment
from zoo.host.files import file_hash
from zoo.host.progress import progress_bar
from zoo.weights.npy import is_web_page

ATTEMPTS = 5
TIMEOUT = 30.0  # seconds of silence
FIRST_PAUSE = 0.5  # seconds; it doubles with each retry
LONGEST_PAUSE = 310.0  # Hugging Face counts requests over five minutes
_RETRIED = (408, 429, 500, 502, 503, 504)
_CHUNK = 2**16
_HUB = "https://huggingface.co"

T = TypeVar("T")


class Unavailable(Error):
    """An address did not give its file. The remedy depends on whose address it is, so `downloader` adds that."""


class Downloader:
    def __init__(self, session: requests.Session, progress: Any) -> None:
        self.session = session
        self.progress = progress

    def text(self, url: str, limit: int) -> bytes:
        return self._with_retries(url, lambda: b"".join(_body(self._get(url), limit)))

    def file_from_any(self, urls: Sequence[str], path: Path, sha256: str, limit: int) -> None:
        """`file`, from the first of a publisher's addresses that gives it."""
        failures, done = [], self.progress.n
        for url in urls:
            try:
                return self.file(_through_hub_endpoint(url), path, sha256, limit)
            except Unavailable as failure:
                failures.append(str(failure))
                self.progress.n = done
        raise Unavailable("\n".join(failures))

    def file(self, url: str, path: Path, sha256: str, limit: int) -> None:
        """Makes `path` hold the file, which has at most `limit` bytes, or removes it if its SHA-256 is another."""
        resumed = path.exists()
        if resumed and file_hash(path) == sha256:
            self.progress.update(path.stat().st_size)
            return None
        self._with_retries(url, lambda: self._transfer(url, path, limit))
        if (found := file_hash(path)) == sha256:
            return None
        with path.open("rb") as file:
            is_page = is_web_page(file.read(64))
        path.unlink()
        if resumed:  # the fault may lie in the part that we held
            return self.file(url, path, sha256, limit)
        if is_page:
            raise Unavailable(f"{shown(url)} gives a web page in place of the file.")
        raise Unavailable(f"{shown(url)} has SHA-256 {found}, where {sha256} is expected.")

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

    def _with_retries(self, url: str, attempt: Callable[[], T]) -> T:
        for tried in range(1, ATTEMPTS + 1):
            pause = FIRST_PAUSE * 2 ** (tried - 1)
            try:
                return attempt()
            except requests.exceptions.SSLError as error:
                cause = f"a secure connection failed ({_root_cause(error)})"
                if "CERTIFICATE_VERIFY_FAILED" in cause:
                    cause += ". To trust a private CA, set SSL_CERT_FILE"
                    break
            except requests.HTTPError as error:
                cause = f"the server answered {error.response.status_code}"
                if asked := _pause_asked(error.response):
                    cause += f", and asks for a pause of {asked:,.0f} s"
                pause = max(pause, asked)
                if error.response.status_code not in _RETRIED or pause > LONGEST_PAUSE:
                    break
            except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError) as error:
                cause = _root_cause(error)
            except (requests.RequestException, HTTPError) as error:
                cause = f"the address or the answer is malformed ({type(error).__name__})"
                break
            if tried < ATTEMPTS:
                self.progress.set_postfix_str(f"trying again in {pause:.0f} s")
                time.sleep(pause)
                self.progress.set_postfix_str("")
        raise Unavailable(f"Cannot fetch {shown(url)}: {cause}.")


@contextmanager
def downloader(name: str, size: int, remedy: str = "Try again later.") -> Iterator[Downloader]:
    """Shows progress towards `size` bytes, on a terminal."""
    bar = progress_bar(desc=f"Fetching {name}", total=size, unit="B", unit_scale=True, disable=None, leave=False)
    try:
        with requests.Session() as session, bar:
            yield Downloader(session, bar)
    except Unavailable as failure:
        raise Error(f"{failure}\n{remedy}") from None


def shown(url: str) -> str:
    """An address without its password or query, which may be secrets."""
    return re.sub(r"//[^/]*@", "//", url).partition("?")[0]  # not urlsplit, since the address may be malformed


def _through_hub_endpoint(url: str) -> str:
    """HF_ENDPOINT names a mirror of Hugging Face, as it does for that site's own library."""
    endpoint = environment.hub_endpoint()
    return endpoint.rstrip("/") + url.removeprefix(_HUB) if endpoint and url.startswith(f"{_HUB}/") else url


def _pause_asked(response: requests.Response) -> float:
    """In seconds. Hugging Face sends `RateLimit: "resolvers";r=0;t=55`: none remain, and more come in 55 s."""
    pauses = [0.0]
    with suppress(InvalidHeader):
        pauses.append(Retry().parse_retry_after(response.headers.get("Retry-After", "0")))
    if response.status_code == 429:  # other answers carry the header too
        for quota in response.headers.get("RateLimit", "").split(","):
            numbers = dict(re.findall(r";\s*([rt])\s*=\s*(\d+)", quota))
            if not float(numbers.get("r", 0)):
                pauses.append(float(numbers.get("t", 0)))
    return max(pauses)


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return f"{type(error).__name__}: {error}"


def _body(response: requests.Response, limit: int) -> Iterator[bytes]:
    with response:
        for chunk in response.iter_content(_CHUNK):
            if (limit := limit - len(chunk)) < 0:
                raise Unavailable(f"{shown(response.url)} is larger than it should be.")
            yield chunk
