"""The disks that a power cut could leave behind. The calls are real; the cut is simulated.

`PageCache` looks at a real folder between the calls of a `Victim`, and keeps for each inode what
is durable and the edits that are not yet. It promises only what POSIX does:

- Syncing a file makes its bytes and size durable, and not its name. Syncing a folder makes its
  entries durable, and nothing in or above them. `syncfs` does both for everything. An O_DSYNC
  write makes only itself durable. `sync_file_range` does nothing.
- Any subset of the other edits survives, in no particular order, and a write can tear at any
  sector. A rename between two folders is two edits.
- The edits that a failed sync covered are never written afterwards, as on Linux, though reads
  still see them and the next sync succeeds.

It assumes that a sector, and a rename within one folder, are atomic. Modes are never lost.
"""

import os
import stat
from dataclasses import dataclass, field

SECTOR = 512
SIZE = "size"


@dataclass(eq=False)
class Inode:
    """Content is a dict of cells: {name: Inode} for a folder, {sector: bytes, SIZE: n} else."""

    pin: int  # an O_PATH descriptor, which keeps the inode's number from being used again
    mode: int
    path: str
    stamp: tuple = ()
    seen: object = None
    cached: dict = field(default_factory=dict)
    durable: dict = field(default_factory=dict)

    @property
    def is_folder(self):
        return stat.S_ISDIR(self.mode)


@dataclass(eq=False)
class Edit:
    """What one call did to one inode. A cell of None is deleted."""

    inode: Inode
    cells: dict
    cause: str
    abandoned: bool = False


@dataclass(frozen=True)
class Disk:
    """`tree` is a sorted tuple of (path, mode, bytes or None), so equal disks are equal."""

    tree: tuple
    story: str = field(compare=False)

    def write_to(self, folder):
        for path, mode, data in self.tree:
            target = folder / path
            if stat.S_ISLNK(mode):
                target.symlink_to(os.fsdecode(data.partition(b"\0")[0]) or "torn")
                continue
            if data is None:
                target.mkdir()
            else:
                target.write_bytes(data)
            target.chmod(stat.S_IMODE(mode))


class PageCache:
    """Whatever is in `folder` at the start counts as durable."""

    def __init__(self, folder):
        self._folder = folder
        self._inodes = {}
        self._edits = []
        self._mapped = set()
        self._running = self._written = None
        self._root = self._scan(str(folder), "the start")
        self._sync(self._edits)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for inode in self._inodes.values():
            os.close(inode.pin)

    def follow(self, victim):
        """Iterate over the victim's calls that change the disk, and take note of each.

        While one victim waits at a call, another can be followed from start to end.
        """
        waiting, self._running = self._running, None
        for call in victim:
            if call.changes_disk:
                self.settle()
                self._running = call
                yield call
        self.settle()
        self._running = waiting

    def cancel(self):
        """The call that `follow` just gave will fail, or will not be made."""
        self._running = None

    def abandon(self):
        """The sync that `follow` just gave will fail."""
        if not self._running.is_synchronous_write:
            for edit in self._covered(self._running):
                edit.abandoned = True
        self.cancel()

    def disks(self, rng, at_random):
        """The extremes, each inode's edits alone lost and alone kept, and some random disks."""
        edits = self._edits
        yield self._disk("every unsynced edit lost", [])
        yield self._disk("only names kept", [e for e in edits if e.inode.is_folder])
        yield self._disk("only data kept", [e for e in edits if not e.inode.is_folder])
        inodes = list(dict.fromkeys(edit.inode for edit in edits))
        for inode in rng.sample(inodes, min(len(inodes), at_random)):
            yield self._disk(f"only {inode.path} lost", [e for e in edits if e.inode is not inode])
            yield self._disk(f"only {inode.path} kept", [e for e in edits if e.inode is inode])
        for _ in range(at_random if edits else 0):
            odds = rng.choice((0.5, 0.9))
            kept = [_maybe_torn(edit, rng) for edit in edits if rng.random() < odds]
            yield self._disk(f"kept: {'; '.join(edit.cause for edit in kept)}", kept)

    def settle(self):
        """Account for the call that has just finished."""
        call, self._running = self._running, None
        known, self._written = len(self._edits), call and call.inode
        self._scan(str(self._folder), str(call))
        if call and call.name == "map":
            self._mapped.add(self._inodes.get(call.inode))
        self._check_explained(call, self._edits[known:])
        if call is None:
            return
        if call.name == "write" and (inode := self._inodes.get(call.inode)):
            # Writing the same bytes again changes nothing we can see, but dirties the sectors.
            sectors = range(call.offset // SECTOR, -(-(call.offset + call.size) // SECTOR))
            dirtied = {s: inode.cached[s] for s in sectors if s in inode.cached}
            own = [edit for edit in self._edits[known:] if edit.inode is inode]
            if not own:
                self._edits.append(Edit(inode, {}, str(call)))
                own = self._edits[-1:]
            own[0].cells.update(dirtied)
            if call.is_synchronous_write:
                self._sync(own)
        elif call.is_sync:
            self._sync([edit for edit in self._covered(call) if not edit.abandoned])

    def _check_explained(self, call, edits):
        """A change that no call accounts for means that the shim misses a call."""
        for edit in edits:
            if edit.inode.is_folder:
                explained = call and call.name in ("open", "mkdir", "link", "rename", "unlink")
            elif call and call.inode is None:
                explained = (
                    call.name in ("open", "link", "truncate") and call.path == edit.inode.path
                )
            else:
                explained = (
                    call and self._inodes.get(call.inode) is edit.inode and call.name != "sync"
                )
            assert explained or edit.inode in self._mapped, f"{edit.inode.path} changed in {call}"

    def _covered(self, sync):
        inode = self._inodes.get(sync.inode)
        return [edit for edit in self._edits if sync.name == "syncfs" or edit.inode is inode]

    def _sync(self, edits):
        for edit in list(edits):
            edit.inode.durable.update(edit.cells)
            position = self._edits.index(edit)
            for earlier in self._edits[:position]:
                if earlier.inode is edit.inode:
                    earlier.cells = {k: v for k, v in earlier.cells.items() if k not in edit.cells}
            del self._edits[position]

    def _scan(self, path, cause):
        status = os.lstat(path)
        if (inode := self._inodes.get(status.st_ino)) is None:
            pin = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            inode = self._inodes[status.st_ino] = Inode(pin, status.st_mode, "")
        # Times can be coarse, so they only spare us the files that no known call has touched.
        stamp = (status.st_size, status.st_ctime_ns)
        quiet = inode not in self._mapped and status.st_ino != self._written
        if stamp == inode.stamp and quiet and not inode.is_folder:
            return inode
        inode.stamp, inode.mode = stamp, status.st_mode
        inode.path = path[len(str(self._folder)) + 1 :] or "."
        if inode.is_folder:
            content = {name: self._scan(f"{path}/{name}", cause) for name in os.listdir(path)}
        elif stat.S_ISLNK(inode.mode):
            content = os.fsencode(os.readlink(path))
        else:
            with open(path, "rb", buffering=0) as file:
                content = file.readall()
        if content != inode.seen:
            cells = content if inode.is_folder else _sectors(content)
            changed = {
                k: cells.get(k) for k in cells | inode.cached if cells.get(k) != inode.cached.get(k)
            }
            inode.seen, inode.cached = content, cells
            if changed:
                self._edits.append(Edit(inode, changed, cause))
        return inode

    def _disk(self, story, kept):
        overlay = {}
        for edit in kept:
            overlay.setdefault(edit.inode, {}).update(edit.cells)

        def walk(inode, path):
            cells = inode.durable | overlay.get(inode, {})
            if not inode.is_folder:
                yield path, inode.mode, inode.seen if cells == inode.cached else _joined(cells)
                return
            if path:
                yield path, inode.mode, None
            for name in sorted(cells):
                if cells[name]:
                    yield from walk(cells[name], os.path.join(path, name))

        return Disk(tuple(walk(self._root, "")), story)


def _sectors(data):
    cells = {at // SECTOR: data[at : at + SECTOR] for at in range(0, len(data), SECTOR)}
    return cells | {SIZE: len(data)} if data else {}


def _joined(cells):
    size = cells.get(SIZE) or 0
    sectors = (cells.get(number) or b"" for number in range(-(-size // SECTOR)))
    return b"".join([sector.ljust(SECTOR, b"\0") for sector in sectors])[:size]


def _maybe_torn(edit, rng):
    if edit.inode.is_folder or rng.random() < 0.7:
        return edit
    cells = {cell: value for cell, value in edit.cells.items() if rng.random() < 0.5}
    return Edit(edit.inode, cells, f"part of {edit.cause}")
