"""Microsoft's emulator of Azure Blob Storage, and enough of a client to look behind casstore's."""

import base64
import contextlib
import hmac
import os
import tempfile
import urllib.request
import uuid
from dataclasses import dataclass
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from .needs import need_isolation, need_program
from .servers import free_ports, listens, running

ACCOUNT = "dummy"
KEY = base64.b64encode(b"dummy-secret").decode()
VERSION = "2021-12-02"


@contextlib.contextmanager
def azurite():
    need_isolation()
    # `azurite-blob` ignores the option below, and so closes idle connections during later tests.
    program, node = need_program("azurite"), need_program("node")
    with tempfile.TemporaryDirectory(prefix="azurite-") as home:
        ports = dict(zip(("blob", "queue", "table"), free_ports(3), strict=True))
        command = [
            *(node, os.path.realpath(program), "--blobKeepAliveTimeout=3600"),
            *("--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"),
            *(f"--{service}Host=127.0.0.1" for service in ports),
            *(f"--{service}Port={port}" for service, port in ports.items()),
        ]
        accounts = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
        with running(command, home, lambda: all(map(listens, ports.values())), accounts):
            yield Azurite(f"http://127.0.0.1:{ports['blob']}/{ACCOUNT}")


def sas_token(permissions="rwdlc", expiry="2099-01-01T00:00:00Z"):
    """Return a shared access signature for the whole account."""
    fields = [ACCOUNT, permissions, "b", "sco", "", expiry, "", "", VERSION, "", ""]
    digest = hmac.digest(base64.b64decode(KEY), "\n".join(fields).encode(), "sha256")
    query = {"sv": VERSION, "ss": "b", "srt": "sco", "sp": permissions, "se": expiry}
    return urlencode(query | {"sig": base64.b64encode(digest)})


def connection_string(endpoint, secret=f"AccountKey={KEY}"):
    return f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};{secret};BlobEndpoint={endpoint}"


@dataclass(frozen=True)
class Azurite:
    endpoint: str

    def send(self, method, path, query="", data=None, headers=None):
        url = f"{self.endpoint}/{quote(path)}?{sas_token()}{query and '&'}{query}"
        request = urllib.request.Request(url, data, headers or {}, method=method)
        with urllib.request.urlopen(request) as reply:
            return reply.read()

    def new_prefix(self, *, is_public=False):
        container = uuid.uuid4().hex[:12]
        access = {"x-ms-blob-public-access": "container"} if is_public else {}
        self.send("PUT", container, "restype=container", headers=access)
        return AzurePrefix(self, container, "prefix")


@dataclass(frozen=True)
class AzurePrefix:
    server: Azurite
    bucket: str
    prefix: str

    @property
    def url(self):
        return f"az://{self.bucket}/{self.prefix}"

    def leading_to(self, endpoint):
        return {"AZURE_STORAGE_CONNECTION_STRING": connection_string(endpoint)}

    def put(self, name, data, **metadata):
        headers = {"x-ms-blob-type": "BlockBlob", "Content-Type": "application/octet-stream"}
        headers |= {f"x-ms-meta-{field}": value for field, value in metadata.items()}
        self.server.send("PUT", f"{self.bucket}/{self.prefix}/{name}", data=data, headers=headers)

    def keys(self):
        listing = ElementTree.XML(
            self.server.send("GET", self.bucket, "restype=container&comp=list")
        )
        return sorted(each.text.removeprefix(f"{self.prefix}/") for each in listing.iter("Name"))

    def remove(self):
        self.server.send("DELETE", self.bucket, "restype=container")
