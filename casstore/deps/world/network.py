"""A build's sockets, and the requests that explain them.

A request whose reply has a version is a fact. A socket that no such request, no bystander and no
given URL accounts for makes the build unseen.
"""

import logging
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from ...errors import Error
from ...model.credentials import is_credential
from ...model.file import File
from ...model.remote import Remote
from .. import hub, unseen
from ..dependencies import CHANGED
from ..kinds import UNREADABLE
from ..kinds.remote import RemoteFile, Revision
from ..known import BYSTANDING_LIBRARIES, BYSTANDING_SOCKETS
from . import buckets, tap
from .tap import Event, Kind

_HUB = "huggingface_hub"
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass
class _Socket:
    peer: str
    """A port, or the path of a local socket."""
    caller: int
    is_of_a_native_thread: bool
    is_used: bool = False


class Traffic:
    def __init__(self) -> None:
        self._sockets: dict[int, _Socket] = {}
        self._claimed: set[int] = set()
        """The inodes of the sockets whose requests are heard, or are a bystander's."""
        self._hosts: set[str] = set()
        self._heard_hosts: set[str] = set()
        self._replies: dict[Remote, set[str | None]] = {}
        self._asked: dict[Remote, str] = {}
        """What casstore was told, when the build listed a prefix or gave a URL to native code."""
        self._given: set[Remote] = set()
        self._origins: dict[str, str] = {}
        self._revisions: dict[hub.File, tuple[str, str]] = {}
        self._has_asked_the_hub = False
        self._has_others = False
        """Whether it has made a request that no fact can stand for."""
        self.awaited = 0
        """How many requests have had no reply."""

    @property
    def size(self) -> int:
        parts = self._claimed, self._replies, self._asked, self._revisions
        return sum(map(len, parts)) + self._has_others + self.awaited

    @property
    def has_files(self) -> bool:
        return bool(self._replies or self._asked)

    def add(self, event: Event) -> None:
        if event.kind == Kind.HOST:
            self._hosts.add(event.text.lower())
            return
        is_native = event.owner == tap.NATIVE_THREAD and not event.family
        new = _Socket(event.text, 0 if event.family else event.caller, is_native)
        self._sockets.setdefault(event.inode, new).is_used |= event.kind == Kind.TRAFFIC

    def on_socket(self, inode: int, peer: str) -> None:
        self._sockets.setdefault(inode, _Socket(peer, 0, False))

    def claim(self, connection: Any, url: str = "") -> None:
        self._heard_hosts.add(urlsplit(url).hostname or "")
        with suppress(AttributeError, OSError):
            self._claimed.add(os.fstat(connection.fileno()).st_ino)

    # Requests

    def on_reply(
        self, method: str, url: str, status: int, headers: Mapping[str, str], client: str
    ) -> None:
        """`client` is the scheme of a cloud's own, `huggingface_hub` or nothing."""
        from ...sources.versions import validator_in

        if method not in ("GET", "HEAD") and not (client == _HUB and "/paths-info/" in url):
            self._has_others = True
        elif client and (status >= 500 or status == 429):
            pass  # these clients try again, or raise
        elif (file := hub.File.at(url)) and (commit := headers.get(hub.COMMIT)) and client:
            self._revisions.setdefault(file, (url.partition("?")[0], commit))
        elif client == _HUB:
            self._on_the_hubs_reply(url)
        elif client:
            self._on_a_buckets_reply(buckets.READERS[client](buckets.Reply(url, status, headers)))
        elif status in _REDIRECTS and (target := headers.get("Location")):
            self._origins[_plain(urljoin(url, target))] = self._origins.get(_plain(url), url)
            self._replies.setdefault(Remote(self._origins.get(_plain(url), url)), set())
        elif not (method == "HEAD" and status in (403, 405, 501)):
            remote = Remote(self._origins.get(_plain(url), url))
            self._replies.setdefault(remote, set()).add(validator_in(status, headers))

    def _on_the_hubs_reply(self, query: str) -> None:
        """Only its body names the commit, by which the client then fetches. So ask again."""
        self._has_asked_the_hub = True
        if (file := hub.File.at(url := hub.file_for(query))) and file not in self._revisions:
            self._revisions[file] = url, "" if file.is_pinned else Revision(url).commit()

    def _on_a_buckets_reply(self, read: buckets.Reading | buckets.Aim) -> None:
        if isinstance(read, buckets.Aim):
            self._has_others |= read is buckets.Aim.UNKNOWN
        elif read.is_in_the_body:
            self.on_listing(read.remote, read.endpoint)
        else:
            self._replies.setdefault(_at(read.remote, read.endpoint), set()).add(read.validator)

    def on_listing(self, remote: Remote, endpoint: str) -> Remote:
        """Ask now, and again at the end, since the build's own reply cannot be read."""
        if (remote := _at(remote, endpoint)) not in self._asked:
            self._asked[remote] = UNREADABLE
            self._asked[remote] = _version(remote)[1]
        return remote

    def on_kept_listing(self, remote: Remote, endpoint: str, lines: list[tuple[str, str]]) -> None:
        from ...sources.versions import validator_of_listing

        if (remote := _at(remote, endpoint)) not in self._asked:
            self._replies.setdefault(remote, set()).add(validator_of_listing(lines))

    def on_given(self, remote: Remote, endpoint: str = "") -> None:
        self._given.add(self.on_listing(remote, endpoint))

    # Facts

    def facts(
        self, covered: Collection[File], *, has_native_code: bool
    ) -> tuple[dict[str, str], set[str]]:
        """Return the answers, and what is unseen. `covered` has the call's remote `File`s."""
        if not (self._sockets or self.size):
            return {}, set()
        files = set(filter(None, map(remote_of, covered)))
        answers, said = {}, set()
        for remote in {*self._replies, *self._asked}:
            if any(each.covers(remote) for each in files):
                continue
            heard = self._replies.get(remote)
            validator, answer = (None, UNREADABLE) if _is_secret(remote) else _version(remote)
            if answer == UNREADABLE or (heard is not None and (None in heard or not heard)):
                said.add(
                    unseen.network(f"{min(remote.hosts)} gives no version that can be checked")
                )
            elif heard not in (None, {validator}) or self._asked.get(remote, answer) != answer:
                answers[RemoteFile(str(remote)).question] = CHANGED
            else:
                answers[RemoteFile(str(remote)).question] = answer
        for file, (url, commit) in self._revisions.items():
            if commit == UNREADABLE:
                said.add(unseen.network(f"the hub names no commit of {file.repository}"))
            elif not file.is_pinned:
                answers[Revision(url).question] = commit
        is_explained = not (self._has_others or self.awaited) and (
            self._revisions or not self._has_asked_the_hub
        )
        if not is_explained or self._has_strays(files, has_native_code):
            said.add(unseen.NETWORK)
        return answers, said

    def _has_strays(self, files: set[Remote], has_native_code: bool) -> bool:
        for reference in list(logging._handlerList):  # type: ignore[attr-defined]
            for name in ("sock", "socket"):
                self.claim(getattr(reference(), name, None))
        retried = {each.peer for key, each in self._sockets.items() if key in self._claimed}
        strays = {
            each.peer
            for key, each in self._sockets.items()
            if key not in self._claimed
            and (each.is_used or each.peer not in retried)
            and (has_native_code or not each.is_of_a_native_thread)
            and not BYSTANDING_SOCKETS.search(each.peer)
            and not (each.caller and BYSTANDING_LIBRARIES.search(tap.library_at(each.caller)))
        }
        if not strays:
            return False
        places = [urlsplit(_server_of(each)) for each in self._given | files]
        ports = {str(it.port or (443 if it.scheme == "https" else 80)) for it in places}
        hosts = {it.hostname or "" for it in places}
        if any(map(buckets.OF_AWS.fullmatch, hosts)):
            hosts.update(filter(buckets.OF_AWS.fullmatch, self._hosts))
        return bool(strays - ports or self._hosts - hosts - self._heard_hosts)


def _plain(url: str) -> str:
    """Clients differ in what they escape when they follow a redirect."""
    return unquote(url.partition("#")[0])


def _is_secret(remote: Remote) -> bool:
    return is_credential(remote.url) or is_credential(remote.endpoint)


def _at(remote: Remote, endpoint: str) -> Remote:
    """Name an endpoint only if it is not the usual one, which may be another for a teammate."""
    if not endpoint or not remote.is_in_a_bucket:
        return remote
    is_usual = _server_of(remote._replace(endpoint="")).rstrip("/") == endpoint.rstrip("/")
    return remote._replace(endpoint="" if is_usual else endpoint.rstrip("/"))


def remote_of(file: File) -> Remote | None:
    """Return what a `File` stands for, at the endpoint that its options name."""
    from ...sources.versions import endpoint_of

    options = file.storage_options or {}
    endpoint = {**(options.get("client_kwargs") or {}), **options}.get("endpoint_url")
    if (remote := Remote.given(file.url, endpoint or "")) and remote.scheme == "az" and options:
        with suppress(Error):
            return remote._replace(endpoint=endpoint_of(remote, options))
        return None
    return remote


def _server_of(remote: Remote) -> str:
    from ...sources.versions import endpoint_of

    with suppress(Error):
        return remote.endpoint or (endpoint_of(remote) if remote.is_in_a_bucket else remote.url)
    return ""


@tap.muted
def _version(remote: Remote) -> tuple[str | None, str]:
    from ...sources.versions import version_of

    with suppress(Error):
        if remote.may_be_asked:
            version = version_of(remote, settled=True)
            return version.validator, version.text
    return None, UNREADABLE
