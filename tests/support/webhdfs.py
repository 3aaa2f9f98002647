"""An in-memory server for the part of the WebHDFS REST API that fsspec's client uses.

It is not Hadoop. It keeps the habits of HDFS that make a copy go wrong:

- Overwriting creates a new file, with a new `fileId`, at the old path. Appending keeps the id.
- Each OPEN is redirected to a data node, which resolves the path anew. So two ranges of one
  path can come from two files.
- While a file is under construction its status counts only complete blocks and its time stands
  still, though OPEN serves all that was flushed.
- The name node refuses to OPEN at or past the length in the status, unless that length is 0.
"""

import hashlib
import itertools
import json
import posixpath
import threading
import time
import urllib.parse
from dataclasses import dataclass, field

from .loopback import LoopbackServer

PREFIX = "/webhdfs/v1"
DATA_NODE_OPERATIONS = {"OPEN", "CREATE", "APPEND", "GETFILECHECKSUM"}


@dataclass
class Inode:
    id: int
    data: bytes | None  # None for a folder
    under_construction: bool = False
    modified_ms: int = field(default_factory=lambda: time.time_ns() // 10**6)


class RemoteError(Exception):
    """Carries the HTTP status, the Java exception's class, and its message."""


class WebHdfs(LoopbackServer):
    """Tests change files through the methods; clients read them at `url(path)`.

    Folders in `denied` may not be listed. `on_read(path, offset)`, if set, is called before each
    read that a data node serves, and `mid_body(path)` when half of its bytes have been sent. `log`
    holds (operation, path) for each request to the name node.
    """

    def __init__(self, block_size=1 << 20):
        super().__init__()
        self.block_size = block_size
        self.denied = set()
        self.on_read = None
        self.mid_body = None
        self.log = []
        self._ids = itertools.count(16385)
        self._inodes = {"/": Inode(next(self._ids), None)}
        self._lock = threading.RLock()

    def url(self, path=""):
        return f"webhdfs://127.0.0.1:{self.port}{path}"

    def write(self, path, data, *, close=True):
        """Create or overwrite a file. With `close=False` it stays under construction."""
        with self._lock:
            self.mkdirs(posixpath.dirname(path))
            self._link(path, Inode(next(self._ids), bytes(data), under_construction=not close))

    def append(self, path, data, *, close=True):
        with self._lock:
            inode = self._file(path)
            inode.data += data
            inode.under_construction = True
            if close:
                self.close_file(path)

    def close_file(self, path):
        with self._lock:
            inode = self._file(path)
            inode.under_construction = False
            inode.modified_ms = time.time_ns() // 10**6

    def mkdirs(self, path):
        with self._lock:
            if path not in self._inodes:
                self.mkdirs(posixpath.dirname(path))
                self._link(path, Inode(next(self._ids), None))

    def rename(self, source, target):
        """As in HDFS, return False and do nothing if the target exists."""
        with self._lock:
            if source not in self._inodes or target in self._inodes:
                return False
            for path in self._tree(source):
                self._link(target + path.removeprefix(source), self._inodes.pop(path))
            self._touch_parent(source)
            return True

    def delete(self, path):
        with self._lock:
            doomed = self._tree(path)
            for each in doomed:
                del self._inodes[each]
            if doomed:
                self._touch_parent(path)
            return bool(doomed)

    def respond(self, handler):
        url = urllib.parse.urlsplit(handler.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        path = "/" + urllib.parse.unquote(url.path).removeprefix(PREFIX).strip("/")
        operation = query.get("op", "").upper()
        body = handler.read_body()
        try:
            if "namenoderpcaddress" in query:
                self._data_node(handler, operation, path, query, body)
            else:
                self._name_node(handler, operation, path, query)
        except RemoteError as error:
            status, java_class, message = error.args
            details = {
                "exception": java_class.rpartition(".")[2],
                "javaClassName": java_class,
                "message": message,
            }
            _send_json(handler, {"RemoteException": details}, status)

    def _name_node(self, handler, operation, path, query):
        self.log.append((operation, path))
        if operation in DATA_NODE_OPERATIONS:
            if operation != "CREATE":
                self._file(path)
            if operation == "OPEN":
                offset, length = int(query.get("offset", 0)), self._status(path)["length"]
                if offset >= length > 0:
                    message = f"the offset {offset} is not below the length {length} of {path}"
                    raise RemoteError(403, "java.io.IOException", message)
            here = f"127.0.0.1:{self.port}"
            location = f"http://{here}{handler.path}&namenoderpcaddress={here}"
            handler.send_head(307, [("Location", location), ("Content-Length", 0)])
            return
        with self._lock:
            match operation:
                case "GETFILESTATUS":
                    reply = {"FileStatus": self._status(path)}
                case "LISTSTATUS":
                    reply = {"FileStatuses": {"FileStatus": self._listing(path)}}
                case "MKDIRS":
                    self.mkdirs(path)
                    reply = {"boolean": True}
                case "RENAME":
                    reply = {"boolean": self.rename(path, query["destination"])}
                case "DELETE":
                    reply = {"boolean": self.delete(path)}
                case _:
                    message = f'Invalid value for webhdfs parameter "op": {operation}'
                    raise RemoteError(400, "java.lang.IllegalArgumentException", message)
        _send_json(handler, reply)

    def _data_node(self, handler, operation, path, query, body):
        match operation:
            case "OPEN":
                self._read(handler, path, int(query.get("offset", 0)), query.get("length"))
            case "GETFILECHECKSUM":
                # Clients only compare checksums, so any digest of the content serves.
                digest = hashlib.md5(self._file(path).data).hexdigest().rjust(56, "0")
                checksum = {"algorithm": "MD5-of-0MD5-of-512CRC32C", "bytes": digest, "length": 28}
                _send_json(handler, {"FileChecksum": checksum})
            case "CREATE":
                self.write(path, body)
                handler.send_head(201, [("Location", self.url(path)), ("Content-Length", 0)])
            case "APPEND":
                self.append(path, body)
                handler.send_head(200, [("Content-Length", 0)])

    def _read(self, handler, path, offset, length):
        if self.on_read:
            self.on_read(path, offset)
        data = self._file(path).data
        if offset > len(data):
            raise RemoteError(403, "java.io.EOFException", f"{path} ends before {offset}")
        data = data[offset:] if length is None else data[offset : offset + int(length)]
        headers = [("Content-Type", "application/octet-stream"), ("Content-Length", len(data))]
        handler.send_head(200, headers)
        handler.wfile.write(data[: len(data) // 2])
        if self.mid_body:
            self.mid_body(path)
        handler.wfile.write(data[len(data) // 2 :])

    def _status(self, path, suffix=""):
        inode = self._inode(path)
        is_file = inode.data is not None
        length = len(inode.data or b"")
        if inode.under_construction:
            length -= length % self.block_size
        return {
            "accessTime": inode.modified_ms if is_file else 0,
            "blockSize": self.block_size if is_file else 0,
            "childrenNum": len(self._children(path)),
            "fileId": inode.id,
            "group": "supergroup",
            "length": length,
            "modificationTime": inode.modified_ms,
            "owner": "hdfs",
            "pathSuffix": suffix,
            "permission": "644" if is_file else "755",
            "replication": 3 if is_file else 0,
            "type": "FILE" if is_file else "DIRECTORY",
        }

    def _listing(self, path):
        if path in self.denied:
            raise RemoteError(403, "org.apache.hadoop.security.AccessControlException", "denied")
        if self._inode(path).data is not None:
            return [self._status(path)]
        return [self._status(child, posixpath.basename(child)) for child in self._children(path)]

    def _children(self, path):
        return sorted(p for p in self._inodes if p != "/" and posixpath.dirname(p) == path)

    def _tree(self, path):
        return sorted(p for p in self._inodes if p == path or p.startswith(f"{path}/"))

    def _link(self, path, inode):
        self._inodes[path] = inode
        self._touch_parent(path)

    def _touch_parent(self, path):
        if parent := self._inodes.get(posixpath.dirname(path)):
            parent.modified_ms = time.time_ns() // 10**6

    def _inode(self, path):
        if (inode := self._inodes.get(path)) is None:
            raise RemoteError(404, "java.io.FileNotFoundException", f"File does not exist: {path}")
        return inode

    def _file(self, path):
        if (inode := self._inode(path)).data is None:
            raise RemoteError(404, "java.io.FileNotFoundException", f"Path is not a file: {path}")
        return inode


def _send_json(handler, value, status=200):
    body = json.dumps(value).encode()
    handler.send_head(status, [("Content-Type", "application/json"), ("Content-Length", len(body))])
    handler.wfile.write(body)
