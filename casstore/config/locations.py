"""This is the one parser of the paths and URLs that callers give."""

import os
import re

from ..errors import InvalidInput
from ..model.names import several

_SCHEME = r"[a-zA-Z][\w+.-]*"
_OTHER_HOST = r"[\w.-]+@[\w.-]+:|[\w.-]+:(?=[/~]|$)"  # as scp and rsync write it

# A password may hold a slash, as AWS keys do. It then shows by what would be a malformed port.
_SECRETS = r"(?<=://)(?:[^/@:\[]*:(?!:|\d+(?:[/?#]|::))[^@]*@(?:[^/]*@)?|[^/]*@)|\?.*"


def text_of(place: object, what: str = "a path or a URL") -> str:
    text = os.fsdecode(place) if isinstance(place, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise InvalidInput(f"expected {what}, not {place!r:.80}")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        reason = f"{text!a:.200} cannot be a file name in {error.encoding.upper()}"
        raise InvalidInput(reason, advice="rename it, or use a UTF-8 locale") from None
    return text


def is_url(text: str) -> bool:
    return "://" in text and re.match(f"{_SCHEME}://", text) is not None


def without_secrets(url: str) -> str:
    """Return a URL without its login and its query."""
    return re.sub(_SECRETS, "", url)


def location(place: object, *, base: str = "") -> str:
    """Return a URL as it is, and a path made absolute, so that a later `chdir` cannot move it."""
    text = text_of(place)
    if text.startswith("file://"):
        text = _path_in(text)
    elif is_url(text):
        return text.rstrip("/")
    elif re.match(f"({_SCHEME}::)+{_SCHEME}://", text):
        raise InvalidInput(
            f"{without_secrets(text)} is a chain of fsspec's, which can only be ingested",
            advice="use a folder, or a plain s3://, gs://, az:// or http(s):// URL",
        )
    elif (host := re.match(_OTHER_HOST, text)) and not os.path.lexists(
        os.path.join(base, text.partition("/")[0])
    ):
        raise InvalidInput(
            f"{text} looks like a path on the host {host[0][:-1]}, and casstore has no SSH",
            advice=f"use a mounted folder, a bucket or an http(s):// URL, or write ./{text}",
        )
    path = os.path.join(base, os.path.expanduser(text))
    # `abspath` folds `..` as text, and what precedes it may be a link.
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)


def locations(places: object) -> tuple[str, ...]:
    """Return the `location` of one place, or of each of several, without repeats."""
    listed = several(places, "a mirror's path or URL", str, bytes, os.PathLike)
    return tuple(dict.fromkeys(map(location, listed)))


def source_path(place: object) -> str | None:
    """Return the absolute path of a source on this host, or None for a URL that fsspec reads."""
    text = text_of(place, "the source's path or URL")
    if not isinstance(place, str) or os.path.lexists(text):
        return absolute(text)
    # Java and Hadoop write a file URL with one slash.
    if file_url := re.fullmatch("file:(?://|(?=/))(.*)", text, re.DOTALL):
        # fsspec's own file URLs are not escaped, so a `%` may stand for itself.
        path, literal = _path_in(text), file_url[1]
        return absolute(literal if os.path.lexists(literal) and not os.path.lexists(path) else path)
    if text.startswith("local://"):
        return absolute(text_of(text.removeprefix("local://"), f"a path in {text}"))
    return None if re.match(f"{_SCHEME}(://|::)", text) else absolute(text)


def absolute(path: str) -> str:
    """Make a path absolute, but leave `..` to the kernel, since what precedes it may be a link."""
    return os.path.join(os.getcwd(), path) if ".." in path.split("/") else os.path.abspath(path)


def _path_in(url: str) -> str:
    from urllib.parse import unquote

    path = re.sub("^file:(//(localhost(?=/))?)?", "", url)
    return text_of(unquote(path, errors="surrogateescape"), f"a path in {url}")


def lock_or_name(lock: object, name: object) -> str | None:
    """Return the path of a lock file, or None if the caller has named a ref instead."""
    if (lock is None) == (name is None):
        raise InvalidInput("name either a ref or a lock file")
    return None if lock is None else location(lock)
