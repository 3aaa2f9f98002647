"""A stage builds an artifact in place, for data that does not fit in memory."""

from __future__ import annotations

import io
import math
import mmap
import operator
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self

from .. import events
from ..errors import InvalidInput, SourceChanged, storage_errors
from ..formats.files import file_entry
from ..local.objects import read_file
from ..model.ids import ObjectId
from ..model.manifest import ARRAY, FILE, Entry, Manifest, attributes_text, make_head
from ..model.names import check_member_name
from ..posix import disk
from ..posix.interrupts import uninterrupted, uninterrupted_methods
from ..sources.listing import Moving, walk
from .artifact import Artifact
from .content import Known, part_for
from .describe import Description, freeze
from .provenance.recorder import ProvenanceRecorder
from .publisher import Publisher
from .resolver import Resolver

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class _Array(NamedTuple):
    path: str
    pages: mmap.mmap
    attributes: dict[str, Any]


@uninterrupted_methods
class Stage:
    """A stage is a private place in the store. Leaving it without publishing discards it.

    Publishing takes the members away from their writers: an array or file that is still held
    cannot alter the artifact.
    """

    def __init__(
        self,
        resolver: Resolver,
        recorder: ProvenanceRecorder | None = None,
        *,
        tolerant: bool = False,
    ) -> None:
        self._publisher = Publisher(
            resolver, recorder or ProvenanceRecorder("stage"), tolerant=tolerant
        )
        with storage_errors("create a stage"):
            self._staging = self._publisher.staging("create a stage")
            self._store = resolver.workspace()
        self._leave_out = resolver.writes_to
        self._entries: list[Entry] = []
        self._names: set[str] = set()
        self._arrays: dict[str, _Array] = {}
        self._files: dict[str, tuple[str, io.BufferedRandom]] = {}
        self._folders: dict[str, Path] = {}
        self._state = "open"
        self._pid = os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._state = "closed"
        for _, file in self._files.values():
            with suppress(OSError):
                file.raw.close()  # unflushed: in a forked child, the buffer is the parent's
        self._arrays.clear()
        self._publisher.close()

    @property
    def dir(self) -> Path:
        """Tools can write files in this folder. What it holds at the end becomes members."""
        return self._folder("dir")

    @property
    def scratch(self) -> Path:
        """This folder is for temporary files, and is never published."""
        return self._folder("scratch")

    def array(self, member: str, shape: int | Iterable[int], dtype: DTypeLike) -> NDArray[Any]:
        """Return a writable, zeroed array. Its space is taken now, so filling it cannot fail."""
        import numpy as np

        from ..formats import arrays, memory_maps

        try:
            item = np.dtype(dtype)
            sizes = shape if isinstance(shape, Iterable) else [shape]
            full, item = (*map(operator.index, sizes), *item.shape), item.base
            np.broadcast_to(np.uint8(0), full)
            header = arrays.header(item, full)
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"cannot stage the array {member!r}: {error}") from None
        size = len(header) + math.prod(full) * item.itemsize
        if size >= 2**63:
            raise InvalidInput(
                f"the array {member!r} would be larger than any file", advice="check its shape"
            )
        self._require_new(member)
        with storage_errors(f"stage the array {member!r}"):
            path = self._staging.new_path()
            fd = self._store.modes.create(path, self._store.modes.mutable)
            try:
                disk.write_all(fd, header)
                disk.extend(fd, size)
            except OSError:
                os.unlink(path)  # it may hold all the space that was left
                raise
            finally:
                os.close(fd)
            pages = memory_maps.writable(path, size)
        attributes = arrays.attributes_of(item, full, False, len(header))
        self._arrays[member] = _Array(path, pages, attributes)
        self._names.add(member)
        return arrays.over(pages, attributes)

    def open(self, member: str) -> BinaryIO:
        """Return a binary file to write a member to. Publishing closes it."""
        self._require_new(member)
        with storage_errors(f"stage the file {member!r}"):
            path = self._staging.new_path()
            file = io.BufferedRandom(io.FileIO(path, "x+"))
        self._files[member] = path, file
        self._names.add(member)
        return file

    def add(self, member: str, value: object) -> None:
        """Copy in any value that `publish` takes."""
        self._require_new(member)
        with storage_errors(f"stage {member!r}"):
            self._entries += part_for(member, value, self._leave_out).entries(self._staging)
        self._names.add(member)

    def publish(
        self,
        name: str,
        description: object = None,
        *,
        meta: object = None,
        overwrite: bool = False,
        expect: str | Artifact | None = None,
    ) -> Artifact:
        """Publish the stage as `Store.publish` does. After a `Conflict` it may be called again."""
        frozen: Description = freeze(description, self._store)
        frozen.new_address(name)
        content = Known(self.seal(meta))
        return self._publisher.publish(name, frozen, content, overwrite=overwrite, expect=expect)

    def seal(self, meta: object = None) -> Manifest:
        """End the writing, and hash the members."""
        head = make_head(meta)
        if self._state != "sealed":
            self._require_open()
            self._state = "failed"
            with storage_errors("finish the stage"):
                events.begin("hashing")
                self._seal_arrays()
                for member, (path, file) in self._files.items():
                    file.close()
                    self._adopt(member, path)
                if "dir" in self._folders:
                    self._seal_folder(str(self._folders["dir"]))
            self._state = "sealed"
        return Manifest.of(self._entries, head)

    def _seal_arrays(self) -> None:
        for member, (path, pages, attributes) in self._arrays.items():
            from ..formats import arrays, memory_maps

            arrays.zero_padding(arrays.over(pages, attributes))
            memory_maps.detach(pages, path)
            id, size = self._staging.adopt(path)
            self._entries.append(Entry(member, ARRAY, id, size, attributes_text(attributes)))

    def _seal_folder(self, folder: str) -> None:
        try:
            items = walk(folder, self._leave_out).items
        except Moving as moving:
            raise SourceChanged(
                f"something is still writing in the stage ({moving})", advice="wait for it"
            ) from None
        # What a link leads to is the user's, so it is copied rather than moved. That comes first,
        # because the link may lead to a file in this folder, which is about to be moved.
        for item in sorted(items, key=lambda item: not item.followed):
            if item.kind != FILE:
                self._entries.append(item.bare_entry())
            elif item.followed:
                part = part_for(item.name, Path(item.path), self._leave_out)
                self._entries += part.entries(self._staging)
            else:
                self._adopt(item.name, item.path, executable=item.stamp.is_executable)

    def _adopt(self, member: str, path: str, *, executable: bool = False) -> None:
        id, size = self._staging.adopt(path)
        read_start = partial(self._start_of, id)
        self._entries.append(file_entry(member, id, size, read_start, executable=executable))

    def _start_of(self, id: ObjectId, count: int) -> bytes:
        return read_file(str(self._staging.locate(id)), count)[:count]

    @uninterrupted
    def _folder(self, name: str) -> Path:
        if name not in self._folders:
            self._require_open()
            with storage_errors("create a folder in the stage"):
                path = f"{self._staging.folder}/{name}"
                self._store.modes.mkdir(path)
                self._store.modes.share_with_tools(path)
            self._folders[name] = Path(path)
        return self._folders[name]

    def _require_new(self, member: str) -> None:
        self._require_open()
        if check_member_name(member) in self._names:
            raise InvalidInput(
                f"the stage already has a member {member!r}", advice="choose another name"
            )

    def _require_open(self) -> None:
        if self._state != "open":
            state = "published" if self._state == "sealed" else self._state
            raise InvalidInput(f"this stage is {state}", advice="start another with store.stage()")
        if self._pid != os.getpid():
            raise InvalidInput(
                "a stage belongs to the process that made it",
                advice="let workers write in stage.dir",
            )
