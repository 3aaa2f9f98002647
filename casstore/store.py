"""`Store`: a thin front over the features. Each is imported when it is first used."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, ParamSpec, Self, TypeVar, overload

from .config import settings as configuration
from .config.locations import is_url, location, locations, lock_or_name
from .config.settings import Settings
from .core import naming
from .core.absent import Deleted
from .core.resolver import Resolver
from .deps.world.refs import report
from .deps.world.tap import muted
from .errors import Corrupt, Error, InvalidInput, Miss, ReadOnly, storage_errors, store_is_gone
from .local.layout import CACHE, apparent_kind
from .model.calls import companions, is_map
from .model.ids import ObjectId, is_hex, short
from .model.names import check_prefix
from .model.policy import KEEP_HISTORY, Policy
from .model.records import listed, pins_of
from .model.refs import Address, Ref
from .model.units import Age, Size, parse_age, parse_size
from .opening import open_resolver
from .posix.interrupts import uninterrupted, uninterrupted_items, uninterrupted_methods
from .public import public

if TYPE_CHECKING:
    from .cache.command import Run
    from .cache.explain import Explanation
    from .core.artifact import Artifact
    from .core.describe import Description
    from .core.provenance.lineage import Lineage
    from .core.stage import Stage
    from .core.transaction import Transaction
    from .local.store import LocalStore
    from .model.reports import DoctorReport, GcReport, NameStats, Transfer, Usage, VerifyReport
    from .protocols import Cached

P = ParamSpec("P")
R = TypeVar("R")
Place = str | os.PathLike[str]


@public
@uninterrupted_methods
class Store:
    """A content-addressed store in the folder `root`, with mirrors to look in after it.

    Any number of threads and processes may share one. It survives a fork, pickles by its
    settings, and needs no closing. docs/reference/settings.md describes every argument.
    """

    _is_default = False

    def __init__(
        self,
        root: Place | None = None,
        *,
        mirrors: Iterable[Place] | Place | None = None,
        push_to: Place | None = None,
        readonly: bool = False,
        verify: Literal["size", "full"] = "size",
        durable: bool = True,
        shared: bool | None = None,
        if_unavailable: Literal["raise", "build"] | None = None,
        lock_timeout: Age = 60,
        claim_timeout: Age = 30,
        no_build: bool | None = None,
        check: bool | None = None,
        libraries: Literal["miss", "warn"] | None = None,
        cache_size: Size | None = None,
        provenance: bool | None = None,
        sign_with: Place | None = None,
        trust: Place | None = None,
        record: Place | None = None,
        lock: Place | None = None,
        vouch: Iterable[Place] | Place | None = None,
        pickle: bool | None = None,
        max_size: Size | None = None,
        enabled: bool | None = None,
    ) -> None:
        defaults = muted(configuration.configured)(root)  # no dependency of a build that opens it
        self._is_default = root is None and mirrors is None and push_to is None and trust is None
        root = defaults["root"]
        if root is None and configuration.is_enabled(enabled) and not readonly:
            raise InvalidInput(
                "this user has no home folder", advice="pass a root, or set CASSTORE_DIR"
            )
        push_to = defaults.get("push_to") if push_to is None else push_to
        cache_size = defaults.get("cache_size") if cache_size is None else cache_size
        max_size = defaults.get("max_size") if max_size is None else max_size
        key, records_provenance = configuration.authorship(sign_with, provenance, defaults)
        settings = Settings(
            root="" if root is None else location(root),
            mirrors=locations(defaults.get("mirrors", ()) if mirrors is None else mirrors),
            push_to=location(push_to) if push_to else None,
            readonly=bool(readonly),
            verify=_choice("verify", verify, "size", "full"),
            durable=bool(durable),
            shared=shared,
            if_unavailable=_choice(
                "if_unavailable",
                if_unavailable or defaults.get("if_unavailable", "raise"),
                "raise",
                "build",
            ),
            lock_timeout=parse_age(lock_timeout),
            claim_timeout=parse_age(claim_timeout),
            no_build=no_build,
            check=check,
            max_size=None if max_size is None else parse_size(max_size),
            libraries=_choice(
                "libraries", libraries or defaults.get("libraries", "miss"), "miss", "warn"
            ),
            cache_size=None if cache_size is None else parse_size(cache_size),
            provenance=records_provenance,
            sign_with=key,
            trust=configuration.file_setting("trust", trust, defaults),
            record=configuration.file_setting("record", record, defaults),
            lock=configuration.file_setting("lock", lock, defaults),
            vouch=locations(defaults.get("vouch", ()) if vouch is None else vouch),
            pickle=bool(defaults.get("pickle", True) if pickle is None else pickle),
            enabled=None if enabled is None else bool(enabled),
            ignore=defaults.get("ignore", ()),
            ignore_from=defaults.get("ignore_from", ""),
        )
        if is_url(settings.root):
            raise InvalidInput(
                "a store's root must be a folder", advice="pass a URL in mirrors= or push_to="
            )
        self._open(settings)

    @muted
    def _open(self, settings: Settings) -> None:
        self._settings = settings
        self._opened: Resolver | None = None
        if not configuration.is_enabled(settings.enabled):
            return  # the root is opened only if something asks for it
        if settings.record:
            from .lockfiles.recording import begin

            begin(settings.record)
        try:
            self._opened = self._resolve()
        except Corrupt:  # if `verify` can mend the format file, every other call raises this again
            if not apparent_kind(settings.root):
                raise

    def _resolve(self, kind: str | None = None) -> Resolver:
        reopen = Store._unpickle_artifact, (_changed(self._settings),)
        with storage_errors(f"open the store {self._settings.root}"):
            return open_resolver(self._settings, reopen, kind)

    @property
    def _resolver(self) -> Resolver:
        self._opened = self._opened or self._resolve()
        return self._opened

    def _revived(self) -> Resolver:
        """Return the resolver for a build. People clear a cache's folder while its users run."""
        resolver = self._resolver
        if resolver.shared or not (store := resolver.memos()) or not store.was_deleted():
            return resolver
        from .core.unstored import warn_once

        resolver.home.close()
        deleted = store_is_gone(store.root, advice="")
        try:
            self._opened = self._resolve()
        except Error as error:  # until it can be, every call is a miss
            warn_once(store.root, deleted, f"results are not cached ({error})")
            return replace(resolver, home=Deleted(store.root), memos=lambda: None)
        warn_once(store.root, deleted, "the cache starts afresh")
        return self._opened

    @property
    def root(self) -> Path:
        return Path(self._settings.root)

    @property
    def mirrors(self) -> tuple[str, ...]:
        return self._settings.mirrors

    @property
    def push_to(self) -> str | None:
        return self._settings.push_to

    @property
    def readonly(self) -> bool:
        return self._settings.readonly

    @property
    def provenance(self) -> bool:
        """Whether publishes record it."""
        return self._settings.provenance

    @property
    def sign_with(self) -> str | None:
        return self._settings.sign_with

    @property
    def shared(self) -> bool:
        """Whether the root is a folder that several hosts share."""
        return self._resolver.shared

    def __repr__(self) -> str:
        return f"Store({self._settings.root!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Store._unpickle, (_changed(self._settings),)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back the ref table's descriptors early. The store and its artifacts stay usable."""
        if self._opened:
            self._opened.home.close()

    @staticmethod  # cloudpickle would send a class method's code, and not its name
    @uninterrupted
    def _unpickle(settings: dict[str, Any]) -> Store:
        store = Store.__new__(Store)
        store._open(Settings(**settings))
        return store

    @staticmethod
    @uninterrupted
    def _unpickle_artifact(
        settings: dict[str, Any], id: ObjectId, ref: Any, held: Any = None
    ) -> Artifact:
        """`ref` is None, an `Address` as a tuple, or only the name and key of a long one.

        `held` is the manifest and the objects of an artifact that could not be stored.
        """
        try:
            store = Store._unpickle(settings)
        except ReadOnly:  # on another host, where the root cannot exist and the mirrors must do
            store = Store._unpickle({**settings, "readonly": True})
        resolver, address = store._resolver, Address(*ref) if ref and len(ref) == 3 else None
        if held and address:
            from .core.unstored import UnstoredArtifact

            return UnstoredArtifact(resolver, address, *held)
        with storage_errors(f"open {short(id)}"):
            if ref and not address:
                versions = chain.from_iterable(r.versions(*ref) for r in resolver.repositories)
                address = next((version.ref.address for version in versions), None)
            return _reading().Artifact(resolver, resolver.open_id(id, again=True), address)

    # Reading

    def get(self, name: str, description: object = None) -> Artifact:
        """The artifact, from here or the first mirror that has it; or `Miss`, with the reason."""
        resolver, reading = self._resolver, _reading()
        with storage_errors("look up a ref"):
            frozen = reading.freeze(description, resolver.memos())
            found = None
            try:
                return reading.note_use(resolver, found := self._looked_up(name, frozen))
            finally:  # for the trace of a cached function's build
                is_a_ref = found is None or found._origin[1] == found.id  # and no item of a map
                key, id = (frozen.key, "absent") if found is None else (found.key, f"#{found.id}")
                self._report(f"ref {name}@{key}" * is_a_ref, lambda: id)

    def _report(self, question: str, answer: Callable[[], str]) -> None:
        report(self._settings.root, self._is_default, question, answer)

    def _looked_up(self, name: str, description: Description) -> Artifact:
        resolver, reading = self._resolver, _reading()
        if self._settings.lock:
            return reading.open_described(resolver, name, description)
        address = description.address_in(resolver.repositories, name)
        try:
            return reading.Artifact(resolver, resolver.open(address, touch=True), address)
        except Miss:
            from .core.batches.items import open_item

            for address in description.addresses(name):
                if (item := open_item(resolver, address)) is not None:
                    return item
            raise

    def artifact(self, id: str) -> Artifact:
        """The artifact with this id, or with the only id that starts so."""
        if not is_hex(id) or not 4 <= len(id) <= 64:
            raise InvalidInput(f"an artifact id is 4 to 64 lower-case hex digits, not {id!r:.80}")
        resolver = self._resolver
        with storage_errors(f"open {short(id)}"):
            # Anyone can make an artifact whose id starts with a few given digits.
            asked = [each for each in resolver.repositories if not resolver.is_checked(each)]
            ids = {id} if len(id) == 64 else {i for each in asked for i in each.ids(id)}
            if len(ids) > 1:
                raise InvalidInput(
                    f"{len(ids)} artifacts start with {id}", advice="give more digits"
                )
            if not ids:
                advice = (
                    "with `trust`, a mirror needs all 64 digits" if self._settings.trust else ""
                )
                raise Miss(f"no artifact's id starts with {id}", advice=advice)
            return _reading().Artifact(resolver, resolver.open_id(ObjectId(ids.pop())))

    def refs(self, prefix: str = "", *, mirrors: bool = False) -> list[Ref]:
        """This store's refs by name; with `mirrors`, also those that only a mirror has."""
        return list(self.iter_refs(prefix, mirrors=mirrors))

    def iter_refs(
        self, prefix: str = "", *, mirrors: bool = False, exact: bool = False
    ) -> Iterator[Ref]:
        """`refs` in constant memory. With `exact`, `prefix` is the whole name."""
        check_prefix(prefix)
        resolver = self._resolver if mirrors else self._resolver.alone()

        def refs() -> Iterator[Ref]:
            return uninterrupted_items(listed(resolver.refs(prefix, exact=exact), prefix))

        with storage_errors("list refs"):
            # Whether one name is at hand is asked only to spare the mirrors a request.
            if "@" not in prefix and (mirrors or not exact):
                subject = naming.ALONE * (not mirrors) + prefix + "@*" * bool(exact)
                self._report(f"refs {subject}", lambda: naming.summary_of(refs()))
            yield from refs()

    def refs_named(self, text: str) -> list[Ref]:
        """The refs that `NAME` or `NAME@KEYPREFIX` may mean: this store's, or else the mirrors'.

        A bare name means its ref without a description, if there is one.
        """
        name, key = naming.split(text)
        answer = "unreadable"
        try:
            with storage_errors(f"look up {name}"):
                answer = naming.summary_of(found := naming.refs_named(self._resolver, name, key))
            return found
        finally:
            self._report(f"refs {name}@{key}", lambda: answer)

    def history(self, name: str, description: object = None) -> list[Ref]:
        """The current version, then the overwritten ones, newest first, then those only pinned."""
        address = self._own_address(name, description)
        with storage_errors(f"read the history of {address}"):
            alone, key = self._resolver.alone(), address.key
            self._report(
                f"refs {naming.ALONE}{name}@{key}",
                lambda: naming.summary_of(naming.refs_named(alone, name, key)),
            )
            try:
                return self._resolver.home.history(address)
            except Miss:
                if not (item := self._item_at(address)):
                    raise
                return [item]

    def explain(self, name: str, description: object = None) -> Explanation:
        """Why this would miss: what became of the ref, or how the nearest ones differ."""
        from .cache.explain import explain, explain_locked

        frozen = self._freeze(description)
        with storage_errors(f"look up {name}"):
            address = frozen.address_in(self._resolver.repositories, name)
            if self._settings.lock:
                return explain_locked(address, lambda: self._looked_up(name, frozen))
            return explain(self._resolver, address, frozen.witnesses)

    def lineage(self, name: str, description: object = None, *, reverse: bool = False) -> Lineage:
        """What a ref was built from, or with `reverse` all that was built from it, as a tree."""
        frozen = self._freeze(description)
        with storage_errors(f"look up {name}"), self._looked_up(name, frozen) as artifact:
            return artifact.lineage(reverse=reverse)

    # Writing

    def publish(
        self,
        name: str,
        members: Mapping[str, Any],
        description: object = None,
        *,
        meta: object = None,
        overwrite: bool = False,
        expect: str | Artifact | None = None,
    ) -> Artifact:
        """Point the ref at these members, durably. If it does already, nothing is written.

        A ref with other content is a `Conflict`, unless `overwrite`. With `expect`, the ref
        must have that id at the moment of the commit.
        """
        from .core.content import content_of
        from .core.provenance.recorder import ProvenanceRecorder
        from .core.publisher import Publisher

        frozen = self._freeze(description)
        sys.audit("casstore.publish", frozen.new_address(name).name)
        content = content_of(members, meta, self._resolver.writes_to)
        with Publisher(
            self._resolver, ProvenanceRecorder.of_members("publish", members)
        ) as publisher:
            return publisher.publish(name, frozen, content, overwrite=overwrite, expect=expect)

    def stage(self) -> Stage:
        from .core.stage import Stage

        return Stage(self._resolver)

    def transaction(self) -> Transaction:
        from .core.transaction import Transaction

        return Transaction(self._resolver)

    def ingest(
        self,
        name: str,
        source: Place,
        description: object = None,
        *,
        ready: str | None = None,
        overwrite: bool = False,
        expect: str | Artifact | None = None,
        timeout: Age = 600,
        attempts: int = 5,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Artifact:
        """Publish one whole version of a file, folder or fsspec URL, or raise `SourceChanged`.

        `ready` names a marker to wait for, for up to `timeout`.
        """
        from .core.ingest import ingest

        frozen = self._freeze(description)
        sys.audit("casstore.publish", frozen.new_address(name).name)
        with storage_errors(f"ingest {name}"):
            return ingest(
                self._resolver,
                name,
                source,
                frozen,
                ready=ready,
                timeout=parse_age(timeout),
                attempts=attempts,
                overwrite=overwrite,
                expect=expect,
                storage_options=storage_options,
            )

    def remove(self, name: str, description: object = None) -> None:
        """Drop a ref and its history. Its bytes stay until `gc`, or if pinned until `unpin`."""
        sys.audit("casstore.publish", name)
        with self.transaction() as transaction:
            transaction.remove(name, description)

    def rollback(self, name: str, description: object = None) -> Artifact:
        """Make the previous version current again. A second rollback undoes the first."""
        address = self._own_address(name, description)
        with storage_errors(f"roll back {address}"):
            opened = self._resolver.home.rollback(address)
        return _reading().Artifact(self._resolver, opened, address)

    def pin(
        self, name: str | None = None, description: object = None, *, lock: Place | None = None
    ) -> None:
        """Keep a ref's current version, or a lock file's versions, however the refs move."""
        from .lockfiles.keeping import keep_locked

        if not (path := lock_or_name(lock, name)):
            return self._set_pinned(name, description, True)
        with storage_errors(f"pin {path}"):
            self._resolver.home.require_writable("pin")
            keep_locked(self._resolver, path, pin=True)

    def unpin(
        self, name: str | None = None, description: object = None, *, lock: Place | None = None
    ) -> None:
        from .lockfiles.keeping import unpin_locked

        if not (path := lock_or_name(lock, name)):
            return self._set_pinned(name, description, False)
        with storage_errors(f"unpin {path}"):
            unpin_locked(self._resolver.home, path)

    def _set_pinned(self, name: Any, description: object, pinned: bool) -> None:
        address, action = self._own_address(name, description), "pin" if pinned else "unpin"
        with storage_errors(f"{action} {address}"):
            home = self._resolver.alone()
            if not home.home.ref(address) and (is_map(address.text) or self._item_at(address)):
                if pinned:
                    from .core.publisher import give_own_ref

                    with self.get(name, description) as artifact:
                        give_own_ref(home, artifact)
                elif not any(home.home.refs(pins_of(*address.identity))):
                    return
            home.home.set_pinned(address, pinned)
            for companion in companions(address):  # a cached call finds its result through that
                with suppress(Miss):
                    self._resolver.home.set_pinned(companion, pinned)

    # Caching

    def get_or_build(
        self,
        name: str,
        description: object,
        build: Callable[..., object],
        *,
        staged: bool = False,
        timeout: Age | None = None,
    ) -> Artifact:
        """The artifact, built by one of all who ask while the rest wait for up to `timeout`.

        `build()` returns the members; with `staged`, `build(stage)` fills a stage.
        """
        from .cache.build import Described

        job = Described(self._revived(), name, self._freeze(description), build, staged)
        return job.get_or_build(self._settings, None if timeout is None else parse_age(timeout))

    @overload
    def cached(self, name: Callable[P, R]) -> Cached[P, R]: ...
    @overload
    def cached(
        self,
        name: str | None = None,
        *,
        version: object = None,
        ignore: Iterable[str] = (),
        depends: object = (),
        strict: bool = False,
        max_age: Age | None = None,
        keep: Callable[[Any], object] | None = None,
    ) -> Callable[[Callable[P, R]], Cached[P, R]]: ...
    def cached(
        self,
        name: Any = None,
        *,
        version: object = None,
        ignore: Iterable[str] = (),
        depends: object = (),
        strict: bool = False,
        max_age: Age | None = None,
        keep: Callable[[Any], object] | None = None,
    ) -> Any:
        """Cache a function by its arguments and by all else that its result depends on.

        `name` defaults to the function's. `depends` adds values and `ignore` takes some out. A
        result that cannot be checked is not reused, and with `strict` is an error. One that used
        the network or the clock is reused until it is older than `max_age`, as any other is.
        One for which `keep` is false is returned, and not stored.
        """
        options = version, ignore, depends, strict, max_age, keep
        if callable(name):  # the caller is two frames up, past `uninterrupted`
            return self._cached(name, (None, *options), sys._getframe(2))
        return lambda function: self._cached(function, (name, *options), sys._getframe(1))

    @uninterrupted
    def _cached(
        self, function: Any, fields: tuple[Any, ...], frame: FrameType | None = None
    ) -> Any:
        """Pickles of cached functions name this method."""
        from .cache.decorator import cached

        return cached(self, function, frame, *fields)

    @uninterrupted
    def _mapper(self) -> Callable[..., Any]:
        """Return the function behind a cached function's `map`."""
        from .maps.front import map_calls

        return map_calls

    def run(
        self,
        name: str,
        command: Sequence[Place],
        description: object = None,
        *,
        inputs: Iterable[Place] = (),
        timeout: Age | None = None,
        max_age: Age | None = None,
        ignore: Iterable[str] = (),
    ) -> Artifact:
        """Cache a program by all that it reads. Its result is what it writes into `$CASSTORE_OUT`.

        What it writes elsewhere comes back on a hit. `max_age` and `ignore` are as in `cached`.
        """
        job = self._run(name, command, description, inputs, max_age, ignore)
        return job.get_or_build(None if timeout is None else parse_age(timeout))

    @uninterrupted
    def _run(self, name: str, *arguments: Any) -> Run:
        """`arguments` are those of `run`, from the command on, without the timeout."""
        from .cache.command import Run

        return Run.of(self._revived(), name, *arguments)

    def _run_each(self, run: Run, paths: Sequence[str], workers: int) -> Artifact:
        """This is `casstore run --each`."""
        from .maps.commands import run_each

        return run_each(run, paths, workers)

    # Sharing

    def push(self, mirror: Place, prefix: str = "", *, overwrite: bool = False) -> Transfer:
        """Copy refs, and the objects that the mirror lacks. The refs appear there together."""
        from .mirror.transfer import push

        with storage_errors("push"):
            return push(self._resolver, location(mirror), prefix, overwrite)

    def pull(
        self, mirror: Place, prefix: str = "", *, overwrite: bool = False, lock: Place | None = None
    ) -> Transfer:
        """Copy refs, or a lock file's versions, into this store, which then needs no mirror."""
        from .mirror.transfer import pull, pull_locked

        with storage_errors("pull"):
            if path := lock_or_name(lock, prefix or None) if lock is not None else None:
                return pull_locked(self._resolver, location(mirror), path, overwrite)
            return pull(self._resolver, self._settings, location(mirror), prefix, overwrite)

    # Maintenance

    def gc(
        self,
        *,
        dry_run: bool = False,
        max_size: Size | None = None,
        older_than: Age | None = None,
        keep_history: Age | None = None,
        older_code: bool = False,
    ) -> GcReport:
        """Free what nothing needs, and expired results. Only the options remove other refs."""
        policy = Policy(
            keep_history=parse_age(KEEP_HISTORY if keep_history is None else keep_history),
            max_size=None if max_size is None else parse_size(max_size),
            older_than=None if older_than is None else parse_age(older_than),
            older_code=bool(older_code),
        )
        with storage_errors("collect garbage"):
            return self._resolver.home.collect(policy, dry_run=dry_run)

    def verify(self, *, repair: bool = False) -> VerifyReport:
        """Rehash everything. `repair` quarantines damage, mends modes and rebuilds the table."""
        with storage_errors("verify the store"):
            resolver = self._opened or self._resolve(apparent_kind(self._settings.root))
            return resolver.home.verify(repair=repair)

    def doctor(self) -> DoctorReport:
        """Check the filesystem, locks, permissions, free space, leftovers and mirrors."""
        from .core.doctor import doctor
        from .deps.world import activities

        with storage_errors("check the store"):
            return doctor(self._resolver, activities.check())

    def usage(self, prefix: str = "") -> Usage:
        """The bytes under each name, and in all."""
        import shutil

        from .core.usage import usage
        from .posix import disk

        check_prefix(prefix)
        resolver = self._resolver.alone()
        with storage_errors("measure the store"):
            root = resolver.root
            return usage(
                resolver.home.versions(prefix),
                lambda ref: resolver.open_id(ref.id).manifest,
                sum(disk.total_size(f"{root}/{folder}") for folder in ("objects", CACHE)),
                shutil.disk_usage(root).free if os.path.isdir(root) else 0,
            )

    def stats(self, prefix: str = "") -> list[NameStats]:
        """For each name that was called: its hits and builds, and the time that the hits saved."""
        from .core.stats import stats

        sizes = {each.name: each.size for each in self.usage(prefix).names}
        return stats(self._resolver, prefix, sizes)

    # Shared by the above

    def _item_at(self, address: Address) -> Ref | None:
        """Return the ref that an item in one of the store's own batches stands for."""
        from .core.batches.items import items_at

        item = next(items_at(self._resolver.alone(), address), None)
        return item and item.as_ref(address)

    def _own_address(self, name: str, description: object) -> Address:
        frozen = self._freeze(description)
        with storage_errors(f"look up {name}"):
            return frozen.address_in([self._resolver.home], name)

    def _freeze(self, description: object) -> Description:
        with storage_errors("read a description's files"):
            return _reading().freeze(description, self._resolver.memos())


class _Reading(NamedTuple):
    freeze: Callable[[object, LocalStore | None], Description]
    note_use: Callable[[Resolver, Artifact], Artifact]
    open_described: Callable[[Resolver, str, Description], Artifact]
    Artifact: type[Artifact]


@cache
def _reading() -> _Reading:
    """Imported once: even an import that is already done would be a twentieth of a hit."""
    from .core.artifact import Artifact
    from .core.describe import freeze
    from .lockfiles.uses import note_use, open_described

    return _Reading(freeze, note_use, open_described, Artifact)


def _choice(name: str, value: object, *allowed: str) -> str:
    if value not in allowed:
        raise InvalidInput(
            f"{name}={value!r:.80} is unknown", advice=f"use {' or '.join(map(repr, allowed))}"
        )
    return str(value)


def _changed(settings: Settings) -> dict[str, Any]:
    """Only what differs from the defaults, by name: small, and readable by a later version."""
    defaults = Settings._field_defaults
    return {k: v for k, v in settings._asdict().items() if k not in defaults or v != defaults[k]}
