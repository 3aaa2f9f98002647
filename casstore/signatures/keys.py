"""A key signs by itself, or, if only its public half is named, through the SSH agent."""

import os
import subprocess
from functools import lru_cache, partial

from ..config.documents import read_lines
from ..errors import InvalidInput, Unavailable
from ..model.refs import Sign
from ..posix.interrupts import interruptibly
from . import sshsig


@lru_cache(maxsize=16)
def signer(path: str) -> Sign:
    """Return what signs with a key, having shown that it can."""
    text = "\n".join(map(str.strip, read_lines(path)))
    if "PRIVATE KEY" in text:
        return partial(sshsig.sign, sshsig.load_private_key(path, text.encode()))
    if sshsig.signing_key(_through_the_agent(path, b""), b"") is None:
        raise InvalidInput(
            f"casstore cannot check the signatures of {path}",
            advice="use an Ed25519, ECDSA or RSA key, with no certificate or hardware token",
        )
    return partial(_through_the_agent, path)


def _through_the_agent(path: str, message: bytes) -> str:
    command = ["ssh-keygen", "-q", "-Y", "sign", "-n", sshsig.NAMESPACE, "-f", path]
    environment = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
    # With no terminal of its own, it cannot stop a job to ask for a passphrase.
    run = partial(subprocess.run, env=environment, start_new_session=True)
    try:
        done = interruptibly(partial(run, command, input=message, capture_output=True))
    except FileNotFoundError:
        raise Unavailable(
            f"signing with {path} needs ssh-keygen", advice="install OpenSSH"
        ) from None
    _, *lines = os.fsdecode(done.stdout).splitlines() or [""]
    if not lines:
        raise InvalidInput(
            f"cannot sign with {path}: {os.fsdecode(done.stderr).strip():.200}",
            advice="name a private key, or the public half of one that `ssh-add` has loaded",
        )
    return "".join(lines[:-1])
