"""The client for S3, through botocore and the usual AWS settings.

botocore reads every source of credentials that the AWS tools do, starts no threads, and works
in a forked DataLoader worker, where obstore 0.12 hangs. What it logs for us at DEBUG is dropped.
"""

from __future__ import annotations

import logging
import os
import sys
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

from ..config.settings import flag
from ..errors import missing_extra
from ..posix.threads import THREADS
from ..version import USER_AGENT
from . import timeouts
from .clients import Clients

try:
    import botocore.session
    import botocore.utils
    from botocore.config import Config
except ImportError as error:
    raise missing_extra("an s3:// URL", "s3") from error

_CALLERS = (__name__, "casstore.mirror.backends.s3", "casstore.sources.versions")
_UNASKED = 64 << 10  # so much fits in the socket's buffer, even if the server refuses it unread
_SETTINGS_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}


class Login(NamedTuple):
    """What a caller gives in the place of the usual settings."""

    endpoint: str | None = None
    region: str | None = None
    profile: str | None = None
    keys: tuple[str | None, ...] = (None, None, None)
    """The access key, its secret and a session's token."""
    is_anonymous: bool = False

    def __repr__(self) -> str:
        return "<login>"


class Settings(NamedTuple):
    """A client is made anew when one of these changes."""

    variables: int
    """This is a hash, so that no traceback can show a key."""
    files: tuple[object, ...]
    login: Login

    @classmethod
    def current(cls, login: Login | None = None) -> Settings:
        variables = {name: text for name, text in os.environ.items() if name.startswith("AWS_")}
        files = []
        for variable, default in _SETTINGS_FILES.items():
            with suppress(OSError):  # a log-in helper rewrites these when the keys expire
                status = os.stat(os.path.expanduser(variables.get(variable, default)))
                files.append((status.st_ino, status.st_size, status.st_ctime_ns))
        return cls(hash(tuple(variables.items())), tuple(files), login or Login())


def _may_be_logged(record: logging.LogRecord) -> bool:
    """botocore's DEBUG log has session tokens and keys. Drop what it says during our own calls."""
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return record.levelno > logging.DEBUG or not any(
        str(each.f_globals.get("__name__")).endswith(_CALLERS) for each in callers
    )


def _new_client(settings: Settings) -> Any:
    for name in list(logging.root.manager.loggerDict):  # a filter does not cover its children
        if name.partition(".")[0] == "botocore":
            logging.getLogger(name).addFilter(_may_be_logged)
    login = settings.login
    session = botocore.session.Session(profile=login.profile)
    if login.keys[0]:
        session.set_credentials(*login.keys)
    is_anonymous = (
        login.is_anonymous or flag("AWS_NO_SIGN_REQUEST") or not session.get_credentials()
    )
    config = Config(
        retries={"total_max_attempts": 1},
        signature_version=botocore.UNSIGNED if is_anonymous else None,
        connect_timeout=timeouts.CONNECT,
        read_timeout=timeouts.READ,
        max_pool_connections=2 * THREADS,
        # Content-MD5 guards uploads on every server; the newer checksums don't.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        # The signature covers Content-MD5, and so the body. botocore relies on that over HTTPS.
        s3={"payload_signing_enabled": False},
        user_agent=USER_AGENT,  # botocore's own is a fifth of a request
    )
    # The other AWS tools prefer this variable, and botocore reads only AWS_DEFAULT_REGION.
    region = login.region or os.environ.get("AWS_REGION") or None
    client = session.create_client("s3", region, endpoint_url=login.endpoint, config=config)
    client.meta.events.register("before-sign.s3", _send_body_at_once)
    client.meta.events.register("after-call.s3.GetObject", _expose_reply)
    if os.environ.get("AWS_REQUEST_PAYER"):
        client.meta.events.register("before-parameter-build.s3", _agree_to_pay)
    return client


clients = Clients(_new_client)


def _expose_reply(http_response: Any, parsed: dict[str, Any], **_: object) -> None:
    """Hand over urllib3's own reply, since botocore's wrapper drops the end of a cut one."""
    parsed["Reply"] = http_response.raw


def _agree_to_pay(params: dict[str, Any], **_: object) -> None:
    params["RequestPayer"] = "requester"


def _send_body_at_once(request: Any, **_: object) -> None:
    """Spare a small upload the round trip in which it would ask whether its body is welcome."""
    if "Expect" in request.headers and _length(request.body) <= _UNASKED:
        del request.headers["Expect"]


def _length(body: Any) -> int:
    return int(botocore.utils.determine_content_length(body) or 0)
