"""A seeded HTTP proxy that misbehaves as networks, caches and overloaded servers do.

    with FaultyProxy(url, rates={Fault.RESET: 0.2, Fault.CUT: 0.2}, seed=1) as proxy:
        store.pull(proxy.url)

The Host header passes through unchanged, so S3 signatures stay valid. Bodies are held in
memory. Every setting is an attribute that a test may change between requests.
"""

import collections
import enum
import http.client
import random
import re
import socket
import struct
import threading
import urllib.parse
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from .loopback import LoopbackServer

HOP_BY_HOP = {"connection", "keep-alive", "transfer-encoding", "expect", "content-length"}
CONDITIONS = {"if-match", "if-none-match", "if-range", "if-modified-since", "if-unmodified-since"}
CONDITIONS |= {"x-goog-if-generation-match"}


class Fault(enum.Enum):
    ERROR_500 = "a 500; the server never sees the request"
    ERROR_503 = "a 503; the server never sees the request"
    RESET = "a TCP reset; the server never sees the request"
    LOST_REPLY = "the server carries the request out; the client gets a TCP reset"
    CUT = "the reply's body ends early"
    CORRUPT = "one bit of a successful reply's body is flipped; in a service's XML, of its markup"
    CORRUPT_REQUEST = "the last bit of the request's body is flipped"
    STALE = "a read gets the first reply that the same read ever got, be it a 404"


@dataclass
class Exchange:
    """One request. `fault` is what was really done to it: an empty body cannot be cut."""

    method: str
    path: str
    headers: http.client.HTTPMessage
    request_bytes: int
    connection: int
    reply_bytes: int = 0
    status: int | None = None
    fault: Fault | None = None
    reply: "Reply | None" = field(default=None, repr=False)
    """What the client was sent, if that was short."""


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Sequence = ()
    body: bytes = b""
    is_sized: bool = True
    """Without a Content-Length, the body ends with the connection."""


class FaultyProxy(LoopbackServer):
    """Forwards to `upstream`, a URL on loopback.

    rates: the share of requests that each `Fault` strikes.
    rule: `rule(exchange)` returns a `Fault`, a `Reply` to give in the server's place, or None
        to leave the choice to `rates`.
    strip_conditions: act as a server that ignores `If-None-Match` and its kin. S3 clients sign
        those headers, so such a request is signed again with the test server's keys.
    mid_body: `mid_body(exchange)` is called when half of a successful GET's body has been sent.
        The rest is read from the server only afterwards.
    cut_at: if this attribute is set, no body gets further than so many bytes.
    """

    def __init__(
        self, upstream, *, seed=0, rates=None, rule=None, strip_conditions=False, mid_body=None
    ):
        self.upstream = urllib.parse.urlsplit(upstream)
        if self.upstream.hostname != "127.0.0.1":
            raise ValueError(f"{upstream} is not on loopback")
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}{self.upstream.path}"
        self.rates = dict(rates or {})
        self.rule = rule
        self.strip_conditions = strip_conditions
        self.mid_body = mid_body
        self.cut_at = None
        self.log = []
        self._seed = seed
        self._attempts = collections.Counter()
        self._first_replies = {}
        self._lock = threading.Lock()

    @property
    def requests(self):
        return len(self.log)

    @property
    def bytes_down(self):
        return sum(exchange.reply_bytes for exchange in self.log)

    @property
    def bytes_up(self):
        return sum(exchange.request_bytes for exchange in self.log)

    @property
    def faults(self):
        return collections.Counter(exchange.fault for exchange in self.log if exchange.fault)

    def reset_counts(self):
        self.log = []

    def respond(self, handler):
        body = handler.read_body()
        exchange = Exchange(
            handler.command, handler.path, handler.headers, len(body), handler.client_address[1]
        )
        fault, dice = self._choose(exchange)
        read = (exchange.method, exchange.path, exchange.headers.get("Range"))

        if isinstance(fault, Reply):
            length = [("Content-Length", len(fault.body))] if fault.is_sized else []
            body = b"" if exchange.method == "HEAD" else fault.body
            _send(handler, exchange, Reply(fault.status, [*fault.headers, *length], body))
        elif fault is Fault.RESET:
            exchange.fault = fault
            _reset(handler)
        elif fault in (Fault.ERROR_500, Fault.ERROR_503):
            exchange.fault = fault
            status = 500 if fault is Fault.ERROR_500 else 503
            _send(handler, exchange, Reply(status, [("Content-Length", "0")], b""))
        elif fault is Fault.STALE and read in self._first_replies:
            exchange.fault = fault
            _send(handler, exchange, self._first_replies[read])
        else:
            if fault is Fault.CORRUPT_REQUEST and body:
                exchange.fault, body = fault, body[:-1] + bytes([body[-1] ^ 1])
            server = http.client.HTTPConnection("127.0.0.1", self.upstream.port, timeout=60)
            try:
                if self.mid_body:  # or the kernel would take in the second half beforehand
                    server.connect()
                    server.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
                with suppress(BrokenPipeError, ConnectionResetError):  # it refused the body unread
                    server.request(exchange.method, exchange.path, body, self._headers(exchange))
                response = server.getresponse()
                if self.mid_body and not fault and response.status < 300 and response.length:
                    self._relay_in_halves(handler, exchange, response)
                    return
                reply = _read_reply(exchange, response)
            finally:
                server.close()
            if exchange.method in ("GET", "HEAD") and reply.status in (200, 206, 404):
                self._first_replies.setdefault(read, reply)
            if self.cut_at is not None and len(reply.body) > self.cut_at:
                reply, handler.close_connection = (
                    replace(reply, body=reply.body[: self.cut_at]),
                    True,
                )
            _deliver(handler, exchange, reply, fault, dice)

    def _choose(self, exchange):
        # The dice depend on the request and on how often it was made, not on the order in which
        # threads arrive, so a seed repeats with parallel clients too.
        with self._lock:
            self.log.append(exchange)
            request = (exchange.method, exchange.path)
            self._attempts[request] += 1
            dice = random.Random(f"{self._seed} {request} {self._attempts[request]}")
        if self.rule and (fault := self.rule(exchange)):
            return fault, dice
        roll = dice.random()
        for fault, rate in self.rates.items():
            if (roll := roll - rate) < 0:
                return fault, dice
        return None, dice

    def _headers(self, exchange):
        headers = {k: v for k, v in exchange.headers.items() if k.lower() not in HOP_BY_HOP}
        if not self.strip_conditions:
            return headers
        kept = {k: v for k, v in headers.items() if k.lower() not in CONDITIONS}
        if kept != headers and exchange.headers.get("Authorization", "").startswith("AWS4"):
            return _signed_again(exchange, kept)
        return kept

    def _relay_in_halves(self, handler, exchange, response):
        length = response.length
        exchange.status = response.status
        handler.send_head(response.status, [*_end_to_end(response), ("Content-Length", length)])
        _write(handler, exchange, response.read(length // 2))
        if exchange.method == "GET":
            self.mid_body(exchange)
        _write(handler, exchange, response.read(length - length // 2))
        handler.close_connection |= exchange.reply_bytes < length


def _read_reply(exchange, response):
    body = response.read()
    length = response.getheader("Content-Length", 0) if exchange.method == "HEAD" else len(body)
    return Reply(response.status, [*_end_to_end(response), ("Content-Length", length)], body)


def _deliver(handler, exchange, reply, fault, dice):
    if fault is Fault.LOST_REPLY:
        exchange.fault, exchange.status = fault, reply.status
        _reset(handler)
        return
    body = reply.body
    if fault is Fault.CUT and body:
        exchange.fault = fault
        body = body[: dice.randrange(len(body))]
        handler.close_connection = True
    elif fault is Fault.CORRUPT and body and reply.status < 300:
        exchange.fault = fault
        body = bytearray(body)
        body[_place_to_flip(exchange, body, dice)] ^= 1 << dice.randrange(8)
    _send(handler, exchange, Reply(reply.status, reply.headers, body))


def _place_to_flip(exchange, body, dice):
    """A listing has no checksum, so only TLS guards its names and sizes. Spare those.

    Without the bracket that ends it, no document is well-formed.
    """
    is_document = exchange.method != "GET" or re.search(
        "[?&](list-type=2|comp=list)", exchange.path
    )
    return body.rindex(b">") if is_document and b">" in body else dice.randrange(len(body))


def _send(handler, exchange, reply):
    # Count first: the client may look at the counts as soon as it has the reply.
    exchange.status, exchange.reply = reply.status, reply if len(reply.body) < 10_000 else None
    handler.send_head(reply.status, reply.headers)
    _write(handler, exchange, reply.body)


def _write(handler, exchange, data):
    exchange.reply_bytes += len(data)
    handler.wfile.write(data)


def _reset(handler):
    """Closing with a linger time of zero sends RST. The socket closes with its last file."""
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.connection.close()
    handler.close_connection = True


def _end_to_end(response):
    return [(k, v) for k, v in response.getheaders() if k.lower() not in HOP_BY_HOP]


def _signed_again(exchange, headers):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    from .servers import ACCESS_KEY, REGION, SECRET_KEY

    class Signer(SigV4Auth):
        def _normalize_url_path(self, path):
            return path  # S3 signs the path as sent

    url = f"http://{exchange.headers['Host']}{exchange.path}"
    request = AWSRequest(exchange.method, url, headers=headers)
    Signer(Credentials(ACCESS_KEY, SECRET_KEY), "s3", REGION).add_auth(request)
    return dict(request.headers.items())
