"""What the transfer cases share: servers, and each contender as a program of its own."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support import servers

from .harness import Spawned, spawn

MEMORY = 256
"""The most memory that a transfer may take, in MiB."""
DELAY = 0.02
NGINX = "sendfile on; keepalive_requests 1000000;"
_LEFT_OUT = {
    "AWS_CA_BUNDLE",  # rclone fails to start with a bundle, and nothing here uses TLS.
    "PYTHONDONTWRITEBYTECODE",  # An installed casstore is not compiled anew at every start.
}

PUSH = "casstore.Store(sys.argv[1]).push(sys.argv[2], overwrite=True)"
PULL = "casstore.Store(sys.argv[1]).pull(sys.argv[2], overwrite=True)"
CREATE = "casstore.Mirror(sys.argv[1]).create(packed=sys.argv[2] == 'True')"


@contextlib.contextmanager
def minio(scratch: Path) -> Iterator[servers.S3Server]:
    """Yield an empty MinIO that keeps its data in `scratch`, on the disk under test."""
    with contextlib.ExitStack() as stack:
        usual, tempfile.tempdir = tempfile.tempdir, str(scratch)
        try:
            server = stack.enter_context(servers.minio())
        finally:
            tempfile.tempdir = usual
        yield server


def environment(endpoint: str | None) -> dict[str, str]:
    """Return the variables that lead casstore, s5cmd and rclone's `minio:` to an S3 endpoint."""
    inherited = {name: value for name, value in os.environ.items() if name not in _LEFT_OUT}
    if endpoint is None:
        return inherited
    return {
        **inherited,
        **servers.S3Server(endpoint).environment(),
        "S3_ENDPOINT_URL": endpoint,
        "RCLONE_CONFIG_MINIO_TYPE": "s3",
        "RCLONE_CONFIG_MINIO_PROVIDER": "Minio",
        "RCLONE_CONFIG_MINIO_ENDPOINT": endpoint,
        "RCLONE_CONFIG_MINIO_REGION": servers.REGION,
        "RCLONE_CONFIG_MINIO_ACCESS_KEY_ID": servers.ACCESS_KEY,
        "RCLONE_CONFIG_MINIO_SECRET_ACCESS_KEY": servers.SECRET_KEY,
    }


def program(code: str, *arguments: Any, endpoint: str | None = None) -> Spawned:
    """Run Python that uses casstore in a new process, whose memory is all its own."""
    command = [sys.executable, "-c", f"import sys, casstore\n{code}", *map(str, arguments)]
    return spawn(command, env=environment(endpoint))


def create(url: str | Path, *, packed: bool, endpoint: str | None = None) -> None:
    program(CREATE, url, packed, endpoint=endpoint)
