"""These functions recognise a mirror, and create one where nobody else's files are."""

from contextlib import suppress

from ...errors import Corrupt, InvalidInput, ReadOnly, Unavailable, Unsupported
from ...events import log
from ...model.formatfile import (
    CHUNKS,
    FORMAT_FILE,
    MAX_BYTES,
    MIRROR,
    PACKS,
    STORE,
    format_line,
    kind_in,
)
from .. import blobs
from ..backends.base import Backend

_OURS = {FORMAT_FILE, "latest", "objects", "generations", "claims", "reserve"}
_OURS |= {"lost+found", ".DS_Store"}


def _has_format_file(backend: Backend) -> bool:
    refused: set[bytes] = set()

    def kind(data: bytes) -> str | None:
        """The file has no checksum, so believe in a newer format only once two reads agree."""
        try:
            return kind_in(data, f"{backend.location}/{FORMAT_FILE}")
        except Unsupported:
            if data in refused:
                raise
            refused.add(data)
            return None

    try:
        data = blobs.read_whole(backend, FORMAT_FILE, MAX_BYTES, fresh=True)
    except FileNotFoundError:
        return False
    if (kind(data) or blobs.read_checked(backend, FORMAT_FILE, MAX_BYTES, kind)) == STORE:
        raise InvalidInput(
            f"{backend.location} is a store, which serves as a mirror only for reading, as a "
            "folder on its own host",
            advice="push it to a mirror",
        )
    return True


def format_problem(backend: Backend) -> str | None:
    """Say what is wrong with a mirror's format file, if anything is."""
    try:
        return None if _has_format_file(backend) else "is missing"
    except Corrupt:
        return "is damaged"


def required_features(backend: Backend) -> list[str]:
    """Return what the format file says that a mirror requires, if it can be read."""
    with suppress(FileNotFoundError):
        data = blobs.read_whole(backend, FORMAT_FILE, MAX_BYTES, fresh=True)
        return [name for name in (CHUNKS, PACKS) if f'"{name}"'.encode() in data]
    return []


def _require_unused(backend: Backend) -> None:
    names = [each.name for each in backend.list("", deep=False)]
    if strange := [name for name in names if name not in _OURS and not blobs.is_temporary(name)]:
        raise InvalidInput(
            f"{backend.location} is not empty and is not a mirror (it holds {min(strange)!r})",
            advice="choose a new or empty place",
        )


def require_mirror(backend: Backend, *, may_be_new: bool) -> None:
    """Raise unless a place that has no generation is an empty mirror, or may become one."""
    if _has_format_file(backend):
        return
    try:
        _require_unused(backend)
    except (FileNotFoundError, ReadOnly):
        if may_be_new and backend.folder:
            return
        raise Unavailable(
            f"there is no mirror at {backend.location}",
            advice="check the address, or push to it first",
        ) from None
    except InvalidInput as error:
        raise error if may_be_new else Unavailable(error.reason, advice=error.advice) from None
    if not may_be_new:  # an unmounted filesystem looks just like this
        log.warning("the mirror %s is empty: nothing was pushed to it yet", backend.location)


def layout_for(backend: Backend, packed: bool | None = None) -> list[str]:
    """Return the features of a layout. The default is plain in a folder, and packed elsewhere."""
    is_packed = not backend.folder if packed is None else packed
    return [CHUNKS, PACKS] if is_packed else [CHUNKS]


def create(backend: Backend) -> None:
    """Make the mirror if there is none, and check that a server can keep pushers apart."""
    line = format_line(MIRROR, layout_for(backend))
    if not _has_format_file(backend):
        with suppress(FileNotFoundError):
            _require_unused(backend)
        backend.write(FORMAT_FILE, line, if_absent=True)
    if not backend.folder and backend.write(FORMAT_FILE, line, if_absent=True):
        raise Unsupported(
            f"{backend.location} ignores conditional writes (If-None-Match), so two pushers could "
            "lose each other's refs",
            advice="use a server that honours them",
        )
