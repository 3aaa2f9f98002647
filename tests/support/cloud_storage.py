"""A Cloud Storage server, written from Google's documents, since no emulator keeps racers apart.

It has the XML API with its preconditions, checksums, paging and uploads in parts, what a reader
needs of the JSON API, and an OAuth endpoint. Like Google's, it takes one write a second to a name.
"""

import base64
import collections
import functools
import hashlib
import json
import re
import threading
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from .loopback import LoopbackServer

BUCKET = "casstore"
SMALLEST_PART = 5 << 20


@dataclass(frozen=True)
class Object:
    data: bytes
    generation: int
    """The microsecond of its write."""
    tag: str

    @property
    def time(self):
        return datetime.fromtimestamp(self.generation / 1e6, UTC).isoformat(timespec="milliseconds")


class Refusal(Exception):
    def __init__(self, status, code):
        self.status, self.code = status, code


class CloudStorage(LoopbackServer):
    """Every setting is an attribute that a test may change between requests.

    is_public: anyone may read and list.
    page_size: a listing has no more entries than this.
    token_seconds: how long a token that is issued from now on lasts.
    tokens: when each one ends. `issued` counts them.
    too_soon: the name of each write that was refused for following another too closely.
    """

    def __init__(self):
        super().__init__()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.is_public, self.page_size, self.token_seconds = False, 1000, 3600
        self.objects, self.uploads, self.tokens = {}, {}, {}
        self.issued, self.too_soon = 0, []
        self._written = collections.defaultdict(lambda: float("-inf"))
        self._generation = 0
        self._lock = threading.Lock()

    def key_file(self):
        """Return the JSON of a service account that logs in here."""
        return json.dumps(
            {
                "type": "service_account",
                "project_id": "dummy",
                "client_email": "dummy@dummy.invalid",
                "private_key": _private_key(),
                "token_uri": f"{self.endpoint}/token",
            }
        )

    def store(self, key, data, tag=None):
        """Write an object, however soon after the last time."""
        self._generation = max(self._generation + 1, time.time_ns() // 1000)
        self.objects[key] = Object(data, self._generation, tag or hashlib.md5(data).hexdigest())
        return self.objects[key]

    def respond(self, handler):
        body, url = handler.read_body(), urlsplit(handler.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        try:
            with self._lock:
                status, headers, data = self._route(handler, url.path, query, body)
        except Refusal as refusal:
            status, headers = refusal.status, {}
            data = _xml("Error", _fields(Code=refusal.code))
            if "/storage/v1/" in url.path:
                data = json.dumps({"error": {"code": status, "message": refusal.code}}).encode()
        handler.send_head(status, {"Content-Length": len(data), **headers}.items())
        handler.wfile.write(b"" if handler.command == "HEAD" else data)

    def _route(self, request, path, query, body):
        method, headers = request.command, request.headers
        if path == "/token":
            return self._issue(dict(parse_qsl(body.decode())))
        self._admit(method, headers.get("Authorization"))
        if found := re.fullmatch(f"(?:/download)?/storage/v1/b/{BUCKET}/o/?(.*)", path):
            return self._json(unquote(found[1]), query, headers)
        bucket, _, key = unquote(path[1:]).partition("/")
        if bucket != BUCKET:
            raise Refusal(404, "NoSuchBucket")
        if method in ("PUT", "POST") and "Content-Length" not in headers:
            raise Refusal(411, "MissingContentLength")
        if "If-None-Match" in headers and method not in ("GET", "HEAD"):
            raise Refusal(400, "NotImplemented")
        digest = base64.b64encode(hashlib.md5(body).digest()).decode()
        if headers.get("Content-MD5", digest) != digest:
            raise Refusal(400, "BadDigest")
        if not key:
            return self._list(query)
        if query.keys() & {"uploads", "uploadId"}:
            return self._in_parts(method, key, query, headers, body)
        if method == "PUT":
            self._require(key, headers)
            return self._write(key, body)
        self._existing(key)
        self._require(key, headers)
        if method == "DELETE":
            del self.objects[key]
            return 204, {}, b""
        return self._read(key, headers)

    def _issue(self, form):
        if form.get("assertion", "").count(".") != 2:
            raise Refusal(400, "invalid_grant")
        self.issued += 1
        token = f"hush-{uuid.uuid4().hex}"
        self.tokens[token] = time.time() + self.token_seconds
        return _json({"access_token": token, "expires_in": self.token_seconds})

    def _admit(self, method, authorization):
        if authorization is None:
            if not (self.is_public and method in ("GET", "HEAD")):
                raise Refusal(403, "AccessDenied")
        elif self.tokens.get(authorization.removeprefix("Bearer "), 0) < time.time():
            raise Refusal(401, "AuthenticationRequired")

    def _existing(self, key):
        if key not in self.objects:
            raise Refusal(404, "NoSuchKey")
        return self.objects[key]

    def _require(self, key, headers):
        generation = str(self.objects[key].generation if key in self.objects else 0)
        if headers.get("x-goog-if-generation-match", generation) != generation:
            raise Refusal(412, "PreconditionFailed")

    def _write(self, key, data, tag=None):
        if time.monotonic() - self._written[key] < 1:
            self.too_soon.append(key)
            raise Refusal(429, "SlowDown")
        self._written[key] = time.monotonic()
        return 200, _headers_of(self.store(key, data, tag)), b""

    def _read(self, key, headers):
        found = self._existing(key)
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", ""))):
            return 200, _headers_of(found), found.data
        start, size = int(wanted[1]), len(found.data)
        if start >= size:
            raise Refusal(416, "InvalidRange")
        last = min(int(wanted[2] or size), size - 1)
        extent = {"Content-Range": f"bytes {start}-{last}/{size}"}
        return 206, _headers_of(found) | extent, found.data[start : last + 1]

    def _in_parts(self, method, key, query, headers, body):
        if "x-goog-if-generation-match" in headers:
            raise Refusal(400, "NotImplemented")
        if "uploads" in query:
            self.uploads[key, id := uuid.uuid4().hex] = {}
            return 200, {}, _xml("InitiateMultipartUploadResult", _fields(Key=key, UploadId=id))
        if (parts := self.uploads.get(upload := (key, query["uploadId"]))) is None:
            raise Refusal(404, "NoSuchUpload")
        if method == "PUT":
            tag = f'"{hashlib.md5(body).hexdigest()}"'
            parts[query["partNumber"], tag] = body
            return 200, {"ETag": tag}, b""
        if method == "DELETE":
            del self.uploads[upload]
            return 204, {}, b""
        named = [(it.findtext("PartNumber"), it.findtext("ETag")) for it in ElementTree.XML(body)]
        if not parts.keys() >= set(named):
            raise Refusal(400, "InvalidPart")
        if any(len(parts[each]) < SMALLEST_PART for each in named[:-1]):
            raise Refusal(400, "EntityTooSmall")
        self._write(key, b"".join(map(parts.get, named)), f"{query['uploadId']}-{len(named)}")
        del self.uploads[upload]
        return 200, {}, _xml("CompleteMultipartUploadResult", _fields(Key=key))

    def _page(self, query, after, token, size):
        """Return the keys and common prefixes of one page, and the next one's token."""
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        names = set()
        for key in self.objects:
            if key.startswith(prefix) and key > after:
                folder, slash, _ = key[len(prefix) :].partition(delimiter or "\0")
                names.add((prefix + folder + slash, bool(slash)))
        try:
            last = bytes.fromhex(token).decode()
        except ValueError:
            raise Refusal(400, "InvalidArgument") from None
        rest = sorted(each for each in names if each[0] > last)
        page = rest[: min(int(size or 1000), self.page_size)]
        keys, folders = ([name for name, it in page if it is kind] for kind in (False, True))
        return keys, folders, page[-1][0].encode().hex() if page != rest else ""

    def _list(self, query):
        if query.get("list-type") != "2":
            raise Refusal(400, "InvalidArgument")
        after, token = query.get("start-after", ""), query.get("continuation-token", "")
        keys, folders, token = self._page(query, after, token, query.get("max-keys"))
        rows = [_fields(Name=BUCKET, IsTruncated=str(bool(token)).lower())]
        rows += [_fields(NextContinuationToken=token)] if token else []
        for key, it in zip(keys, map(self.objects.get, keys), strict=True):
            fields = _fields(Key=key, Generation=it.generation, LastModified=it.time)
            rows.append(f"<Contents>{fields}{_fields(ETag=it.tag, Size=len(it.data))}</Contents>")
        rows += [f"<CommonPrefixes>{_fields(Prefix=each)}</CommonPrefixes>" for each in folders]
        return 200, {}, _xml("ListBucketResult", "".join(rows))

    def _json(self, key, query, headers):
        if key:
            return (
                self._read(key, headers)
                if query.get("alt") == "media"
                else _json(self._resource(key))
            )
        keys, folders, token = self._page(
            query, "", query.get("pageToken", ""), query.get("maxResults")
        )
        page = {
            "kind": "storage#objects",
            "items": [*map(self._resource, keys)],
            "prefixes": folders,
        }
        return _json(page | ({"nextPageToken": token} if token else {}))

    def _resource(self, key):
        found = self._existing(key)
        numbers = {"size": str(len(found.data)), "generation": str(found.generation)}
        return {"kind": "storage#object", "bucket": BUCKET, "name": key, **numbers}


def _headers_of(found):
    return {
        "ETag": f'"{found.tag}"',
        "Last-Modified": formatdate(found.generation / 1e6, usegmt=True),
        "x-goog-generation": found.generation,
    }


def _fields(**fields):
    return "".join(f"<{tag}>{escape(str(value))}</{tag}>" for tag, value in fields.items())


def _xml(root, content):
    namespace = "" if root == "Error" else " xmlns='http://doc.s3.amazonaws.com/2006-03-01'"
    return f"<?xml version='1.0' encoding='UTF-8'?><{root}{namespace}>{content}</{root}>".encode()


def _json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()


@functools.cache
def _private_key():
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


@dataclass(frozen=True)
class GcsPrefix:
    server: CloudStorage
    prefix: str
    bucket = BUCKET

    @property
    def url(self):
        return f"gs://{BUCKET}/{self.prefix}"

    def leading_to(self, endpoint):
        return {"STORAGE_EMULATOR_HOST": endpoint}

    def put(self, name, data):
        self.server.store(f"{self.prefix}/{name}", data)

    def keys(self):
        start = f"{self.prefix}/"
        return sorted(key[len(start) :] for key in [*self.server.objects] if key.startswith(start))
