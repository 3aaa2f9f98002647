"""Write a store's indexes out as a cache folder that stock Megatron loads."""

import contextlib
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import casstore

from . import layout


def export(
    store: casstore.Store, folder: str | os.PathLike[str], *, prefer: Collection[str] = ()
) -> list[str]:
    """Copy every Megatron entry in `store` to `folder`, and return their stems.

    Entries already there are replaced, and an interrupted export leaves no torn file. Megatron's
    names omit the data and some settings, so several artifacts can claim one name. That is a
    `Conflict`, before anything is written, unless `prefer` has the id of one, or a prefix of it.
    """
    with contextlib.ExitStack() as leases:
        claims: defaultdict[str, dict[str, casstore.Artifact]] = defaultdict(dict)
        for ref in store.refs(layout.REF_PREFIX):
            artifact = leases.enter_context(store.get(ref.name, ref.description))
            if layout.STEM_MEMBER in artifact:
                claims[_stem(artifact)][artifact.id] = artifact
        if not claims:
            raise casstore.InvalidInput(
                f"{store.root} holds no Megatron indexes",
                advice=f"build the datasets with casstore's builder, or pull {layout.REF_PREFIX} "
                "from a mirror",
            )
        chosen = {stem: _choose(stem, list(claims[stem].values()), prefer) for stem in claims}
        os.makedirs(folder, exist_ok=True)
        for stem, artifact in chosen.items():
            _write_entry(artifact, stem, Path(folder))
    return sorted(chosen)


def _stem(artifact: casstore.Artifact) -> str:
    """The artifact may have come from a mirror, so its names must not lead out of the folder."""
    stem = artifact[layout.STEM_MEMBER]
    if not all(layout.FILE_NAME.fullmatch(f"{stem}-{member}") for member in _files(artifact)):
        raise casstore.InvalidInput(
            f"artifact {artifact.id[:12]} has file names that Megatron never uses",
            advice=f"remove its ref under {layout.REF_PREFIX}",
        )
    return str(stem)


def _files(artifact: casstore.Artifact) -> list[str]:
    """The description comes last: Megatron takes an entry without one as missing."""
    arrays = sorted(set(artifact) - {layout.STEM_MEMBER, layout.DESCRIPTION})
    return [*arrays, layout.DESCRIPTION]


def _choose(
    stem: str, rivals: list[casstore.Artifact], prefer: Collection[str]
) -> casstore.Artifact:
    candidates = [rival for rival in rivals if rival.id.startswith(tuple(prefer))] or rivals
    first, *others = candidates
    if not others:
        return first
    lines = [
        f"  {first.id[:12]} → {other.id[:12]}: "
        + "; ".join(casstore.differences(first.description, other.description))
        for other in others
    ]
    raise casstore.Conflict(
        f"{len(candidates)} artifacts claim Megatron's name {stem}",
        advice="prefer one by its id, or remove the others:\n" + "\n".join(lines),
    )


def _write_entry(artifact: casstore.Artifact, stem: str, folder: Path) -> None:
    # Withdraw the old entry first, so that a crash cannot pair its arrays with ours.
    for member in reversed(_files(artifact)):
        (folder / f"{stem}-{member}").unlink(missing_ok=True)
    _sync_folder(folder)
    for member in _files(artifact):
        partial = folder / f".{uuid.uuid4().hex}.partial"
        try:
            with artifact.open(member) as source, partial.open("xb") as target:
                shutil.copyfileobj(source, target)
                target.flush()
                os.fsync(target.fileno())
            partial.replace(folder / f"{stem}-{member}")
        finally:
            partial.unlink(missing_ok=True)
    _sync_folder(folder)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
