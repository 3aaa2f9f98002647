"""How the Hugging Face Hub's client finds a revision, so that a look-up need not import it."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

COMMIT = "X-Repo-Commit"
"""The header in which the hub says what a revision is at."""

_FILE = re.compile(r"(https?://.+?)/(?:(datasets|spaces)/)?([^/]+(?:/[^/]+)?)/resolve/([^/]+)/.+")
_QUERY = re.compile(
    r"(https?://.+?)/api/(models|datasets|spaces)/([^/]+(?:/[^/]+)??)"
    r"(?:/(?:revision|tree|paths-info|commits)/([^/]+).*)?"
)
_CACHED = re.compile(r".*/(?:models|datasets|spaces)--[^/]+(/refs/.+)?")


class File(NamedTuple):
    endpoint: str
    kind: str
    repository: str
    revision: str

    @classmethod
    def at(cls, url: str) -> "File | None":
        found = _FILE.fullmatch(url)
        return cls(found[1], found[2] or "models", found[3], found[4]) if found else None

    @property
    def is_pinned(self) -> bool:
        return re.fullmatch("[0-9a-f]{40}", self.revision) is not None

    @property
    def is_on_the_hub(self) -> bool:
        return self.endpoint == os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")

    def login(self) -> dict[str, str]:
        token = os.environ.get("HF_TOKEN") or _read(
            os.environ.get("HF_TOKEN_PATH") or _home("token")
        )
        return {"Authorization": f"Bearer {token}"} if token and self.is_on_the_hub else {}

    def cached_commit(self) -> str:
        folder = "--".join([self.kind, *self.repository.split("/")])
        cache = os.environ.get("HF_HUB_CACHE") or _home("hub")
        commit = _read(f"{cache}/{folder}/refs/{self.revision.replace('%2F', '/')}")
        return commit if re.fullmatch("[0-9a-f]{40}", commit) else ""


def file_for(query: str) -> str:
    """Return a URL that says what commit a query about a repository was answered from, or "".

    The hub says that even of a file that is absent.
    """
    if not (found := _QUERY.fullmatch(query.partition("?")[0])):
        return ""
    kind = f"{found[2]}/" * (found[2] != "models")
    return f"{found[1]}/{kind}{found[3]}/resolve/{found[4] or 'main'}/.gitattributes"


def is_offline() -> bool:
    values = (os.environ.get(name, "") for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"))
    return any(each.upper() in ("1", "ON", "YES", "TRUE") for each in values)


def is_a_cached_revision(path: str) -> bool:
    """Say whether a file in the hub's cache names a commit. All others there never change."""
    return "--" in path and bool((found := _CACHED.fullmatch(path)) and found[1])


def _home(name: str) -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(f"{os.environ.get('HF_HOME') or f'{caches}/huggingface'}/{name}")


def _read(path: str) -> str:
    with suppress(OSError, ValueError):
        return Path(path).read_text().strip() if os.path.isfile(path) else ""
    return ""
