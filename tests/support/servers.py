"""Real servers on loopback: nginx in front of a folder, and two S3 servers."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from .needs import need_isolation, need_program

ACCESS_KEY = "dummy-key"
SECRET_KEY = "dummy-secret"
REGION = "us-east-1"
START_TIMEOUT = 90

NGINX_CONFIG = """
daemon off;
master_process off;  # one process, which keeps our uid and so reads private folders
pid {home}/pid;
error_log stderr;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    log_format connections '$connection $http_user_agent';
    default_type application/octet-stream;
    client_body_temp_path {home}/body;
    proxy_temp_path {home}/proxy;
    fastcgi_temp_path {home}/fastcgi;
    uwsgi_temp_path {home}/uwsgi;
    scgi_temp_path {home}/scgi;
    server {{
        listen 127.0.0.1:{port};
        root "{folder}";
        {directives}
    }}
}}
"""


@contextlib.contextmanager
def nginx(folder, directives=""):
    """Serve `folder` and yield its URL, with no slash at the end.

    `directives` go in the server block, such as `autoindex on;` or `max_ranges 0;`.
    """
    need_isolation()
    program = need_program("nginx")
    with tempfile.TemporaryDirectory(prefix="nginx-") as home:
        (port,) = free_ports(1)
        config = Path(home, "nginx.conf")
        config.write_text(
            NGINX_CONFIG.format(
                home=home, port=port, folder=Path(folder).absolute(), directives=directives
            )
        )
        command = [program, "-e", "stderr", "-p", home, "-c", config]
        with running(command, home, ready=lambda: listens(port)):
            yield f"http://127.0.0.1:{port}"


@dataclass(frozen=True)
class S3Server:
    endpoint: str

    def environment(self, endpoint=None):
        """The AWS settings that lead a client here, or to a proxy at `endpoint`."""
        return {
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self, *, endpoint=None, secret=SECRET_KEY):
        """A botocore client that never retries, so that a test sees each reply."""
        import botocore.config
        import botocore.session

        return botocore.session.get_session().create_client(
            "s3",
            endpoint_url=endpoint or self.endpoint,
            region_name=REGION,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=secret,
            config=botocore.config.Config(
                retries={"total_max_attempts": 1}, max_pool_connections=32
            ),
        )

    def new_prefix(self):
        """An unused place. A bucket for each test would cost SeaweedFS volumes for each."""
        return S3Prefix(self, "casstore", uuid.uuid4().hex[:12])


@dataclass(frozen=True)
class S3Prefix:
    server: S3Server
    bucket: str
    prefix: str

    @property
    def url(self):
        return f"s3://{self.bucket}/{self.prefix}"

    def leading_to(self, endpoint):
        return {"AWS_ENDPOINT_URL": endpoint}

    def put(self, name, data):
        self.server.client().put_object(Bucket=self.bucket, Key=f"{self.prefix}/{name}", Body=data)

    def keys(self):
        """Every key below the prefix, relative to it."""
        listing = self.server.client().get_paginator("list_objects_v2")
        pages = listing.paginate(Bucket=self.bucket, Prefix=f"{self.prefix}/")
        found = (entry["Key"] for page in pages for entry in page.get("Contents", ()))
        return sorted(key.removeprefix(f"{self.prefix}/") for key in found)


def s3():
    """Yield an `S3Server` that checks signatures and has taken its first write.

    It is MinIO, or SeaweedFS with CASSTORE_TEST_S3=seaweedfs.
    """
    if os.environ.get("CASSTORE_TEST_S3") == "seaweedfs":
        return seaweedfs()
    # MinIO syncs and deletes several files for each object, which on a disk takes most of its time.
    has_room = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4 << 30
    return minio("/dev/shm" if has_room else None)


@contextlib.contextmanager
def minio(within=None):
    need_isolation()
    program = need_program("minio")
    with tempfile.TemporaryDirectory(prefix="minio-", dir=within) as home:
        (port,) = free_ports(1)
        command = [program, "server", "--quiet", f"--address=127.0.0.1:{port}", f"{home}/data"]
        settings = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_UPDATE": "off",
        }
        server = S3Server(f"http://127.0.0.1:{port}")
        with running(command, home, lambda: listens(port) and _takes_writes(server), settings):
            yield server


@contextlib.contextmanager
def seaweedfs():
    """A second opinion, too slow for every run.

    Version 4.18 answers its first burst of parallel writes with 500s for 13 seconds, and makes
    each loser of a conditional write wait a second or more.
    """
    need_isolation()
    program = need_program("weed")
    with tempfile.TemporaryDirectory(prefix="weed-") as home, contextlib.ExitStack() as cleanup:
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        }
        Path(home, "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer", "s3")
        flags = [f"{part}.port{protocol}" for part in parts for protocol in ("", ".grpc")]
        ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        for part in parts:  # no flag moves these sockets
            leftover = Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock")
            cleanup.callback(leftover.unlink, missing_ok=True)
        command = [
            program,
            f"-logdir={home}",
            "server",
            f"-dir={home}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-master.raftHashicorp",
            "-master.electionTimeout=200ms",
            "-master.heartbeatInterval=100ms",
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
            "-filer",
            f"-filer.localSocket={home}/filer.sock",
            "-s3",
            f"-s3.config={home}/s3.json",
            f"-s3.localSocket={home}/s3.sock",
            "-s3.port.iceberg=0",
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]
        server = S3Server(f"http://127.0.0.1:{ports['s3.port']}")
        with running(command, home, lambda: listens(ports["s3.port"]) and _takes_writes(server)):
            yield server


def free_ports(count):
    """Distinct ports that are free now."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def running(command, home, ready, settings=None):
    log = Path(home, "output.log")
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=home,
            env={"HOME": home, "TMPDIR": home, "PATH": os.defpath, **(settings or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.02)
        yield
    finally:
        process.kill()  # its data is about to be deleted, so a clean shutdown buys nothing
        process.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _takes_writes(server):
    import botocore.exceptions

    client, place = server.client(), server.new_prefix()
    try:
        with contextlib.suppress(
            client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou
        ):
            client.create_bucket(Bucket=place.bucket)
        client.put_object(Bucket=place.bucket, Key=f"{place.prefix}/ready", Body=bytes(4096))
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
        return False
    return True
