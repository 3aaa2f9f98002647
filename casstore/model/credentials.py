"""Judges whether a string may be a credential, by its own text and by the name that it goes by.

A wrong yes costs a readable field in a listing. A wrong no puts a password in the team's mirror.
So whatever is in doubt counts.
"""

import enum
import re
from functools import lru_cache
from itertools import starmap


class Hint(enum.IntEnum):
    """What a name says of the values under it."""

    HASH = -1
    """It is a name such as `commit`, so hex digits are no token."""
    NONE = 0
    DOUBTFUL = 1
    """It is a name such as `key`, so only plain words, numbers and file names are harmless."""
    SECRET = 2


# Names are matched in snake case.
_OWNERS = (
    "api|access|account|app|auth|client|consumer|developer|encryption|licen[cs]e|master|private"
    "|refresh|service|shared|signing|ssh|storage|subscription"
)
_SECRET_NAME = re.compile(
    r"pass_?(word|wd|phrase|code)|(^|_)(secrets?|credentials?|creds)(_|$)"
    r"|(db|pg|sql|ftp|smtp|user|admin|root)pass$"
    r"|(^|_)(pass|pwd?|pin|otp|pat|psk|sas|jwt|bearer|cookies?|o?auth(ori[sz]ation|entication)?)$"
    rf"|({_OWNERS})_?(secret|token|key)s?(_id|_\d+)?$|token(_\d+)?$"
)
_DOUBTFUL_NAME = re.compile(
    r"(^|_)(keys?|sig|signature|login|headers?|session(_id)?|sid)$|(^|_)auth_|token$"
)
_DOUBTFUL_OPTIONS = {"-a", "-k", "-p", "-P", "-u", "-w", "--user"}
_OF_A_TOKENIZER = re.compile(
    r"(^|_)(pad|[be]os|unk|sep|cls|mask|start|end|stop|special|blank|oov|image|first|last|max|min"
    r"|num|per)_token$"
)
_ABOUT_ONE = re.compile(r"_(file|path|dir|name|env|var|type|method|col|column|field|length)s?$")
_HASH_NAME = re.compile(
    r"(^|_)(u?u?id|hash|sha|md|commit|rev|revision|version|checksum|digest|etag|fingerprint)"
    r"s?(_\d+)?$"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")

_PLAIN = re.compile(
    r"(?:[A-Z]?[a-z]{1,15}(?![a-z])|[_./ ,*-]|(?<![a-zA-Z])\d{1,6}(?!\w))*"  # words and numbers
    r"|\w{0,5}|<[^<>]{0,30}>|\[[A-Z]{0,10}\]"  # labels and markers
    r"|[\w./=-]+\.[a-z]{1,8}|[~.]{0,2}/[\w./-]*"  # files
)
_VARIABLE = re.compile(r"\$\{?[A-Z_]+\}?(/.*)?")  # the shell fills it in, later

# Every repeat that could start at many places has a bound, so a long text takes linear time.
_LOGIN = re.compile(
    # Azure's `container@account` is no login. A password may hold a slash or a space.
    r"(?<!abfs)(?<!abfss)(?<!wasb)(?<!wasbs)://(?:[^/\s]*|[^/\s:@]*:(?!\d+/)[^\n]{0,200})@"
    r"|^[\w.-]*:[^\s/@:]+@(?!sha256:)|(?<![\w/.-])[\w.-]+:[^\s/@:]+@(?:tcp\(|[\w.-]+:\d)"
    r"|(?<![\w/.-])\w+/[^\s/@:]+@(?!main|master|latest|refs/|v?\d+(?:\.\d+){0,2}\b(?!\.)|[0-9a-f]{7})"
)
_QUERY = re.compile(r"://[^\s?#]*[?#]?(\S*)")
_HARMLESS_PARAMETER = re.compile(r"(?:[\w.\[\]-]{1,24}=)?(?:[a-z]{0,5}|\d{1,6}|\d{4}-\d\d-\d\d)")
_NAMED = re.compile(
    r"""(?<![\w.-])(?=(?:([A-Za-z][\w.-]{0,60})(?:\\?["']?\s{0,9}[=:]| (?='))"""  # a=, "a":, a '
    r"""|(--?[A-Za-z][\w-]{0,60})[\s=]|(-[pu])(?!rint|erm|ath|rune))"""  # --name, -p
    r"""[\s\\]{0,40}["']?([^\s;&"'\\]{1,200}))"""
)
_SCHEME = re.compile(r"\b(?i:bearer|basic|token|digest|negotiate) ([\w.~+/=-]{8,200})")
_ISSUED = re.compile(
    r"PRIVATE KEY|PuTTY-User-Key|^Bearer \S+$|(?<![\w-])eyJ[\w-]{8,}\.|(?<![A-Za-z0-9])(?:"
    r"(?:hf|gh[pousr]|[sr]k_live|[sr]k_test|npm)_[A-Za-z0-9]{14}|A[KS]IA[0-9A-Z]{12}"
    r"|(?:sk-|glpat-|xox[a-z]-|github_pat_|AIza)[\w-]{16})"
)
_RUN = re.compile(r"[A-Za-z0-9+/_-]{16,}")
_HEX = re.compile(
    r"(?i)(?<![a-z0-9])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,})(?![a-z0-9])"
)
_FILE = re.compile(r"/|\.[a-z][a-z0-9]{0,7}$")
_NO_FILE = re.compile(r"(?:https?|wss?)://|\s")
_READABLE = re.compile(r"[A-Z]?[a-z]{2,}|\d{4,}")
_UNSPEAKABLE = re.compile(r"(?i)^[^aeiouy\d]+$|[^aeiouy\d]{6}|q[^ul]|[jvz][^aeiouy\d]|[a-z]{21}")


@lru_cache(maxsize=4096)
def hint_of(name: str) -> Hint:
    """Judge the name of an argument, a field, a header, a variable or a command's option."""
    words = "_".join(_WORD.findall(name[-100:])).lower()
    if _ABOUT_ONE.search(words):
        return Hint.NONE
    if _SECRET_NAME.search(words) and not _OF_A_TOKENIZER.search(words):
        return Hint.SECRET
    if _DOUBTFUL_NAME.search(words) or name in _DOUBTFUL_OPTIONS:
        return Hint.DOUBTFUL
    return Hint.HASH if _HASH_NAME.search(words) else Hint.NONE


def is_credential(text: str, hint: Hint = Hint.NONE) -> bool:
    """Say whether a string may be a credential, or hold one."""
    return (
        _is_named_as_one(text, hint)
        or ("@" in text and _LOGIN.search(text) is not None)
        or any(map(_has_doubtful_parameter, _QUERY.findall(text)))
        or any(starmap(_is_named_inside, _NAMED.findall(text)))
        or any(not _PLAIN.fullmatch(value) for value in _SCHEME.findall(text))
        or _ISSUED.search(text) is not None
        or _has_random_token(text, hint)
    )


def _is_named_as_one(text: str, hint: Hint) -> bool:
    if hint < Hint.DOUBTFUL or not text or _VARIABLE.fullmatch(text):
        return False
    return hint is Hint.SECRET or len(text) > 200 or not _PLAIN.fullmatch(text)


def _is_named_inside(name: str, option: str, letter: str, value: str) -> bool:
    """Code is full of the likes of `key = row.id2`, so there a doubtful value must be long too."""
    hint = hint_of(name or option or letter)
    return _is_named_as_one(value, hint) and (hint is Hint.SECRET or not name or len(value) >= 8)


def _has_doubtful_parameter(query: str) -> bool:
    return not all(map(_HARMLESS_PARAMETER.fullmatch, re.split("[&;#]", query)))


def _has_random_token(text: str, hint: Hint) -> bool:
    if all(len(set(run)) < 6 for run in _RUN.findall(text)):
        return False
    # Files are often named by a hash or a UUID. In a web address, one may be all the login needed.
    hex_is_ordinary = hint is Hint.HASH or (_FILE.search(text) and not _NO_FILE.search(text))
    if not hex_is_ordinary and any(len(x) >= 32 or not x.isdigit() for x in _HEX.findall(text)):
        return True
    return any(map(_looks_random, _RUN.findall(_HEX.sub(" ", text))))


def _looks_random(run: str) -> bool:
    """Say whether too little of a run of letters and digits can be read as words or numbers.

    A token in base 64 may be cut into short parts by its own signs, so the whole run is tried too.
    """
    parts = re.split("[+/_-]", run)
    for part in parts:
        has_many_numbers = len(re.findall(r"\d+", part)) >= 4
        if len(part) >= 16 and (has_many_numbers or _readable_share(part) < 0.7):
            return True
    is_mixed = len(re.findall("[a-z][A-Z]", run)) >= 2
    return is_mixed and len(run) >= 6 * len(parts) and _readable_share(run) < 0.5


def _readable_share(text: str) -> float:
    pieces = _READABLE.findall(text.lower() if text.isupper() else text)
    return sum(len(each) for each in pieces if not _UNSPEAKABLE.search(each)) / len(text)
