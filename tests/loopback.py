"""A tiny model, and a web server on loopback that publishes it. The downloader's tests and its soak share them."""

import hashlib
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import numpy as np
import safetensors.numpy

import zoo
from zoo.catalogue.store import digest
from zoo.graph import Graph, conv, input, relu
from zoo.weights.binding import read_mapping


def tiny_graph() -> Graph:
    x = input((6, 6, 3))
    return Graph(x, conv(relu(conv(x, "first", 96, 3)), "second", 64, 3))


def tiny_weights(seed: int = 0) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(seed)
    return {name: generator.standard_normal(x.shape, np.float32) for name, x in tiny_graph().parameters.items()}


def publish(server: "Server", seed: int = 0) -> zoo.ModelSpec:
    graph, weights = tiny_graph(), tiny_weights(seed)
    checkpoint = server.files["/model.safetensors"] = safetensors.numpy.save(weights)
    pins = hashlib.sha256(checkpoint).hexdigest(), "CC0-1.0", digest(graph, read_mapping(weights, graph))
    published = zoo.Published(f"{server.url}/model.safetensors", len(checkpoint), *pins)
    return zoo.ModelSpec("tiny.test", tiny_graph, published=published)


class Handler(BaseHTTPRequestHandler):
    server: "Server"

    def do_GET(self) -> None:
        self.server.requests.append((self.path, self.headers["Range"]))
        with suppress(ConnectionError):  # clients are killed on purpose
            (self.server.faults.pop(0) if self.server.faults else Handler.serve)(self)

    def serve(self, ranges: bool = True) -> None:
        body = self.server.files.get(self.path)
        asked = ranges and re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if body is None:
            self.answer(404)
        elif not asked:
            self.answer(200, body)
        elif (start := int(asked[1])) >= len(body):
            self.answer(416)
        else:
            self.answer(206, body[start:], {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"})

    def answer(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.server.sent += len(body)
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Serves `files`, once each of `faults` has answered one request in its place."""

    def __init__(self, tls: ssl.SSLContext | None = None, handler: type[Handler] = Handler) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.faults: list[Callable[[Handler], None]] = []
        self.requests: list[tuple[str, str | None]] = []  # path and range
        self.sent = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
