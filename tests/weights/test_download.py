import hashlib
import select
import socket
import ssl
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import trustme

import zoo
from tests.loopback import Handler, Server
from zoo.weights import download

BODY = bytes(range(250)) * 4
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def fetch(server, path, served=BODY):
    server.files["/file"] = served
    with download.downloader("file", len(BODY)) as downloader:
        downloader.file(f"{server.url}/file", path, SHA256, len(BODY))
    assert path.read_bytes() == BODY


def status(code, **headers):
    return lambda handler: handler.answer(code, b"", {name.replace("_", "-"): value for name, value in headers.items()})


def test_one_wrong_byte_gives_both_hashes_and_leaves_nothing(server, path):
    wrong = b"?" + BODY[1:]
    with pytest.raises(zoo.Error, match=f"{hashlib.sha256(wrong).hexdigest()}, where {SHA256}"):
        fetch(server, path, wrong)
    assert not path.exists()


def test_a_partial_file_is_resumed(server, path):
    path.write_bytes(BODY[:400])
    fetch(server, path)
    assert (server.requests, server.sent) == ([("/file", "bytes=400-")], 600)


def test_a_server_that_ignores_ranges_restarts_the_file(server, path):
    path.write_bytes(BODY[:400])
    server.faults = [lambda handler: handler.serve(ranges=False)]
    fetch(server, path)
    assert server.sent == 1000


@pytest.mark.parametrize("fault", [status(416), status(206, Content_Range="bytes 0-0/1000")])
def test_a_refused_or_misplaced_range_restarts_the_file(server, path, fault):
    path.write_bytes(BODY[:400])
    server.faults = [fault]
    fetch(server, path)
    assert server.requests[1:] == [("/file", None)]


def test_a_complete_partial_file_needs_no_request(server, path):
    path.write_bytes(BODY)
    fetch(server, path)
    assert not server.requests


@pytest.mark.parametrize("held", [400, 1000, 1400])
def test_a_damaged_partial_file_is_replaced(server, path, held):
    path.write_bytes(bytes(held))
    fetch(server, path)


def test_a_dropped_connection_carries_on(server, path, monkeypatch):
    monkeypatch.setattr(download, "_CHUNK", 100)
    server.faults = [lambda handler: handler.answer(200, BODY[:400], {"Content-Length": "1000"})]
    fetch(server, path)
    assert server.requests[1:] == [("/file", "bytes=400-")]


def test_a_redirect_keeps_the_range(server, path):
    path.write_bytes(BODY[:400])
    server.files["/moved"] = BODY
    server.faults = [status(302, Location="/moved")]
    fetch(server, path)
    assert server.requests[1:] == [("/moved", "bytes=400-")]


def test_retry_after_is_honoured(server, path):
    server.faults = [status(429, Retry_After="1"), status(503)]
    start = time.monotonic()
    fetch(server, path)
    assert time.monotonic() - start >= 1
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("code", "header", "pause"),
    [
        (429, '"resolvers";r=0;t=280', 280),
        (429, '"api";r=9;t=200, "resolvers"; r=0; t=55', 55),
        (429, "nonsense;t=", 0.001),
        (503, '"resolvers";r=0;t=55', 0.001),
    ],
)
def test_the_hubs_rate_limit_is_waited_for(server, path, monkeypatch, code, header, pause):
    pauses = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=pauses.append))
    server.faults = [status(code, RateLimit=header)]
    fetch(server, path)
    assert pauses == [pause]


def test_hf_endpoint_takes_the_place_of_the_hub_alone(server, path, monkeypatch):
    assert download._through_hub_endpoint("https://huggingface.co/a") == "https://huggingface.co/a"
    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/mirror/")
    assert download._through_hub_endpoint("https://huggingface.co/a") == f"{server.url}/mirror/a"
    assert download._through_hub_endpoint("https://huggingface.com/a") == "https://huggingface.com/a"
    monkeypatch.setattr(download, "_HUB", f"{server.url}/hub")
    server.files["/mirror/timm/file"] = BODY
    with download.downloader("file", len(BODY)) as downloader:
        downloader.file_from_any([f"{server.url}/hub/timm/file"], path, SHA256, len(BODY))
    assert server.requests == [("/mirror/timm/file", None)]


@pytest.mark.parametrize(
    ("fault", "cause", "requests"),
    [(status(500), "500", download.ATTEMPTS), (status(404), "404", 1), (status(429, Retry_After="3600"), "429", 1)],
)
def test_retries_are_bounded(server, path, fault, cause, requests):
    server.faults = [fault] * 100
    with pytest.raises(zoo.Error, match=f"answered {cause}"):
        fetch(server, path)
    assert len(server.requests) == requests


def test_a_stalled_body_times_out(server, path, monkeypatch):
    def stall(handler):
        handler.answer(200, b"", {"Content-Length": "1000"})
        handler.rfile.read(1)

    monkeypatch.setattr(download, "TIMEOUT", 0.1)
    server.faults = [stall] * 100
    with pytest.raises(zoo.Error, match="timed out"):
        fetch(server, path)


@pytest.fixture
def secure(tmp_path):
    """An HTTPS server, whose authority's certificate is in ca.pem."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Server(context) as server:
        yield server


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_authority_is_trusted_only_when_named(secure, path, tmp_path, monkeypatch, variable):
    with pytest.raises(zoo.Error, match="CERTIFICATE_VERIFY_FAILED"):
        fetch(secure, path)
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    fetch(secure, path)


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("", 1), ("127.0.0.1", 0)])
def test_proxy_settings_are_honoured(secure, path, tmp_path, monkeypatch, no_proxy, tunnels):
    class Tunnel(Handler):
        def do_CONNECT(self):
            self.server.requests.append((self.path, None))
            self.answer(200)
            with socket.create_connection(secure.server_address) as upstream:
                other = {upstream: self.connection, self.connection: upstream}
                while chunk := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                    other[ready].sendall(chunk)

    with Server(handler=Tunnel) as proxy:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        fetch(secure, path)
    assert len(proxy.requests) == tunnels


def test_progress_leaves_the_host_program_as_it_was():
    script = """
import multiprocessing, threading
from zoo.weights.download import downloader
with downloader("file", 1):
    pass
print(multiprocessing.get_start_method(allow_none=True), threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None 1\n"
