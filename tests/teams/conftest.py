import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.cache.conftest import here, warnings  # noqa: F401
from tests.cli.conftest import cli  # noqa: F401
from tests.mirror.conftest import host, url  # noqa: F401
from tests.support.needs import need


@dataclass(frozen=True)
class Key:
    path: Path

    @property
    def public(self):
        return Path(f"{self.path}.pub").read_text().strip()


def make_key(path, kind="ed25519", *options):
    need(shutil.which("ssh-keygen"), "needs ssh-keygen")
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-f", path, *options], check=True)
    return Key(path)


@pytest.fixture
def alice(tmp_path):
    return make_key(tmp_path / "alice")


@pytest.fixture
def mallory(tmp_path):
    return make_key(tmp_path / "mallory")


@pytest.fixture
def allowed(tmp_path, alice):
    (path := tmp_path / "allowed_signers").write_text(f"alice@team {alice.public}\n")
    return path
