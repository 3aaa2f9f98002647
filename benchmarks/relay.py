"""An HTTP relay that counts what passes, and can hold each request back.

It runs in a process of its own, with two threads for each connection. It reads only the heads of
requests: bodies and replies go from socket to socket inside the kernel, unchanged.
"""

import contextlib
import fcntl
import multiprocessing
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

PIPE_SIZE = 2**18
LONGEST_HEAD = 2**16


@dataclass(frozen=True)
class Traffic:
    requests: int
    size: int
    """The bytes that went in both directions, HTTP's headers included."""


class Relay:
    def __init__(self, upstream: str, delay: float) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._upstream, self._delay = ("127.0.0.1", urlsplit(upstream).port), delay
        self._counts: Any = multiprocessing.get_context("fork").Array("q", 2)

    def take(self) -> Traffic:
        """Return the traffic since the last call."""
        with self._counts.get_lock():
            traffic, self._counts[:] = Traffic(*self._counts), [0, 0]
        return traffic

    def _count(self, requests: int, size: int) -> None:
        """Count bytes before they are passed on, so that a finished client is fully counted."""
        with self._counts.get_lock():
            counts = self._counts.get_obj()
            counts[0] += requests
            counts[1] += size

    def _serve(self) -> None:
        while True:
            client, _ = self._listener.accept()
            threading.Thread(target=self._connect, args=(client,)).start()

    def _connect(self, client: socket.socket) -> None:
        with client, socket.create_connection(self._upstream) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pass_replies, args=(server, client))
            replies.start()
            self._pass_requests(client, server)
            replies.join()

    def _pass_requests(self, client: socket.socket, server: socket.socket) -> None:
        with _one_direction(server) as pipe:
            while head := _head(client):
                if re.search(rb"(?im)^transfer-encoding:", head):
                    raise ValueError(f"the relay needs a Content-Length: {head.splitlines()[0]!r}")
                self._count(1, len(head))
                time.sleep(self._delay)
                server.sendall(head)
                length = re.search(rb"(?im)^content-length:\s*(\d+)", head)
                left = int(length[1]) if length else 0
                while left and (moved := self._move(client, server, pipe, left)):
                    left -= moved

    def _pass_replies(self, server: socket.socket, client: socket.socket) -> None:
        with _one_direction(client) as pipe:
            while self._move(server, client, pipe, PIPE_SIZE):
                pass

    def _move(
        self, source: socket.socket, target: socket.socket, pipe: tuple[int, int], most: int
    ) -> int:
        """Pass on up to `most` bytes and return their number, or 0 if `source` has ended."""
        reading, writing = pipe
        left = size = os.splice(source.fileno(), writing, min(most, PIPE_SIZE))
        self._count(0, size)
        while left:
            left -= os.splice(reading, target.fileno(), left)
        return size


@contextlib.contextmanager
def relay(upstream: str, delay: float = 0) -> Iterator[Relay]:
    """Yield a relay to a server on loopback, which adds `delay` seconds to each request."""
    made = Relay(upstream, delay)
    process = multiprocessing.get_context("fork").Process(target=made._serve)
    with made._listener:
        process.start()
    try:
        yield made
    finally:
        process.kill()
        process.join()


@contextlib.contextmanager
def _one_direction(target: socket.socket) -> Iterator[tuple[int, int]]:
    """Yield a pipe to splice through. However the direction ends, `target` sees that it has."""
    reading, writing = os.pipe()
    try:
        with contextlib.suppress(PermissionError):  # A user's pipes have a quota.
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
        with contextlib.suppress(ConnectionError):
            yield reading, writing
    finally:
        os.close(reading)
        os.close(writing)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)


def _head(client: socket.socket) -> bytes:
    """Read the next request's head and none of its body. Return b"" if the client has gone."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (ahead := client.recv(LONGEST_HEAD, socket.MSG_PEEK)):
            return b""
        end = (head + ahead).find(b"\r\n\r\n")
        head += client.recv(len(ahead) if end < 0 else end + 4 - len(head))
    return head
