"""Facts that a store is asked for: the function's own, or the default one."""

from ...core import refreshes
from ...core.naming import ALONE, refs_named, summary_of
from ...core.resolver import Resolver
from ...errors import Miss
from ...model.ids import Key
from ...model.records import listed
from ...model.refs import Address
from .base import ABSENT, UNREADABLE, Answers, Dependency

_DEFAULT = "@default/"
"""A subject begins so if it is about the default store. No name can."""


class OfAStore(Dependency):
    @staticmethod
    def asked(question: str, *, is_own: bool, is_default: bool) -> Dependency | None:
        """Return the fact for what a store was asked, or None if a look-up cannot ask that one."""
        it = Dependency.of(question)
        if not isinstance(it, OfAStore) or not (is_own or is_default):
            return None
        # A `casstore://` URL follows the settings, even while those lead to the function's store.
        stays = is_own and not (is_default and type(it) is Refs)
        return it if stays else type(it)(_DEFAULT + it.subject)

    def answer(self, now: Answers) -> str:
        subject = self.subject.removeprefix(_DEFAULT)
        resolver = now.resolver if subject == self.subject else now.default_resolver
        return self._in(resolver, subject) if resolver else UNREADABLE

    def _in(self, resolver: Resolver, subject: str) -> str:
        raise NotImplementedError


class StoredRef(OfAStore):
    """The id that a ref leads to: `NAME@KEY`."""

    kind = "ref"

    def _in(self, resolver: Resolver, subject: str) -> str:
        name, _, key = subject.rpartition("@")
        if isinstance(found := resolver.find(Address(name, Key(key))), Miss):
            return ABSENT
        found.close()
        return f"#{found.manifest.id}"


class Refs(OfAStore):
    """The refs that `NAME@KEYPREFIX` means, all of `NAME@*`, or all that start with `PREFIX`."""

    kind = "refs"

    def _in(self, resolver: Resolver, subject: str) -> str:
        name, at, key = subject.removeprefix(ALONE).partition("@")
        resolver = resolver.alone() if subject.startswith(ALONE) else resolver
        if at and key != "*":
            return summary_of(refs_named(resolver, name, key))
        return summary_of(listed(resolver.refs(name, exact=bool(at)), name))


class LastRefresh(Dependency):
    """When a cached function that the build has called was last refreshed. A later one misses."""

    kind = "refreshed"

    def answer(self, now: Answers) -> str:
        noted = refreshes.latest(now.resolver, self.subject) if now.resolver else 0
        return f"#{max(noted, refreshes.stamp(refreshes.asked_since(self.subject)))}"

    def holds(self, then: str, now: Answers) -> bool:
        """A teammate's store may know of fewer refreshes than the builder's did."""
        ours, theirs = now[self.question].removeprefix("#"), then.removeprefix("#")
        return ours.isdecimal() and theirs.isdecimal() and int(ours) <= int(theirs[:20])
