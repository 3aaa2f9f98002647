"""A stand-in for the Hugging Face Hub on loopback, which serves one folder as every model."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def hub(folder):
    """Give its URL. A change to a file in the folder is a new commit."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            files = {each.name: each.read_bytes() for each in folder.iterdir() if each.is_file()}
            commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
            path = self.path.partition("?")[0]
            if "/resolve/" in path:
                body = files.get(path.partition("/resolve/")[2].partition("/")[2])
            elif "/tree/" in path:
                listed = [
                    {"type": "file", "path": name, "size": len(data), "oid": commit}
                    for name, data in files.items()
                ]
                is_top = "/" not in path.partition("/tree/")[2]
                body = json.dumps(listed).encode() if is_top else None
            else:
                siblings = [{"rfilename": name} for name in files]
                body = json.dumps({"id": "acme/tiny", "sha": commit, "siblings": siblings}).encode()
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("Content-Length", len(body or b""))
            if body is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            else:
                self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.end_headers()
            self.wfile.write((body or b"") * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
