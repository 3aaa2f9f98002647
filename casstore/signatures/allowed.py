"""An `allowed_signers` file says whose keys count. ssh-keygen(1) gives its format."""

import base64
import calendar
import os
import re
import time
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from ..config.documents import read_lines
from ..errors import InvalidInput
from ..events import log
from ..model.units import printable
from .sshsig import NAMESPACE

_WORD = r'(?:"[^"]*"|[^\s"])+'
_KEY = r"(?P<kind>(?:ssh|ecdsa|sk)-[\w@.-]+)\s+(?P<key>[A-Za-z0-9+/]+=*)"
_LINE = re.compile(rf"(?P<who>{_WORD})\s+(?:(?P<options>{_WORD})\s+)??{_KEY}(?:\s.*)?")
_OPTION = re.compile(
    r'(cert-authority|namespaces|valid-after|valid-before)(?:="([^"]*)")?(?:,|$)', re.I
)
_TIMES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class _Signer(NamedTuple):
    who: str
    after: float
    before: float


def who_has(path: str, key: bytes, signed: float) -> str | None:
    """Return the principals that could sign with a key at that time, as git judges a commit.

    An edit of the file counts at once.
    """
    try:
        status = os.stat(path)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}", advice="check it") from None
    signers = _read(path, (status.st_ino, status.st_size, status.st_ctime_ns)).get(key, ())
    return next((each.who for each in signers if each.after <= int(signed) <= each.before), None)


@lru_cache(maxsize=16)
def _read(path: str, version: object) -> dict[bytes, list[_Signer]]:
    """A line that cannot be read allows nobody, and leaves the others as they are."""
    signers: dict[bytes, list[_Signer]] = {}
    for number, line in enumerate(map(str.strip, read_lines(path, "replace")), 1):
        if not line or line.startswith("#"):
            continue
        try:
            if not (found := _LINE.fullmatch(line)):
                raise ValueError("it is not `NAME [OPTIONS] KEYTYPE KEY`")
            key, options = base64.b64decode(found["key"]), _options(found["options"] or "")
            after = _time(options["valid-after"]) if "valid-after" in options else 0
            before = _time(options["valid-before"]) if "valid-before" in options else float("inf")
        except (ValueError, OverflowError) as error:
            advice = "write a name, and then the contents of that person's .pub file"
            reason = printable(str(error))
            log.warning("line %d of %s is ignored, as %s; %s", number, path, reason, advice)
            continue
        if "cert-authority" in options:
            log.warning("line %d of %s is ignored, as certificates are not supported", number, path)
        elif _allows(options.get("namespaces", "*")):
            signers.setdefault(key, []).append(_Signer(found["who"].strip('"'), after, before))
    return signers


def _options(text: str) -> dict[str, str]:
    if _OPTION.sub("", text):
        raise ValueError(f"{text:.80} has an unknown or unquoted option")
    return {name.lower(): value for name, value in _OPTION.findall(text)}


def _allows(namespaces: str) -> bool:
    patterns = namespaces.replace("[", "[[]").split(",")
    matching = [each for each in patterns if fnmatchcase(NAMESPACE, each.removeprefix("!"))]
    return bool(matching) and not any(each.startswith("!") for each in matching)


def _time(text: str) -> float:
    digits = re.sub("(?i)(z|utc)$", "", text)
    parsed = time.strptime(digits, _TIMES.get(len(digits), _TIMES[8]))
    return time.mktime(parsed) if digits == text else calendar.timegm(parsed)
