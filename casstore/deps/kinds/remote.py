"""Facts that a server is asked for."""

from contextlib import suppress
from urllib.parse import urlsplit

from ...errors import Unavailable
from ...model.remote import Remote
from .. import hub
from .base import ABSENT, UNREADABLE, Answers, Dependency


class RemoteFile(Dependency):
    """A hash of the version of an object, a prefix or a file on the web."""

    kind, is_remote, may_be_absent = "url", True, True

    @property
    def places(self) -> set[str]:
        """What a call must name, for a stranger's result to have us ask."""
        with suppress(ValueError):
            return Remote.parse(self.subject).hosts
        return set()

    def answer(self, now: Answers) -> str:
        from ...sources.versions import version_of

        return version_of(Remote.parse(self.subject)).text


class Revision(RemoteFile):
    """The commit that a model's or a dataset's revision is at: on the hub, or else in its cache."""

    kind, may_be_absent = "revision", False

    @property
    def places(self) -> set[str]:
        with suppress(ValueError):
            if file := hub.File.at(self.subject):
                return {file.repository if file.is_on_the_hub else urlsplit(self.subject).netloc}
        return set()

    def answer(self, now: Answers) -> str:
        return self.commit()

    def commit(self) -> str:
        from ...sources.versions import reply_to

        if not (file := hub.File.at(self.subject)):
            return UNREADABLE
        if not hub.is_offline():
            with (
                suppress(Unavailable),
                reply_to("HEAD", self.subject, file.login(), until=hub.COMMIT) as reply,
            ):
                return str(reply.headers.get(hub.COMMIT, UNREADABLE))
        return file.cached_commit() or ABSENT
