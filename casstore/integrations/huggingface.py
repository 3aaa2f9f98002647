"""Hugging Face datasets, cached as artifacts in the layout of `save_to_disk`."""

import copy
import hashlib
import json
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any

import casstore

from ._versions import require

require("datasets", extra="huggingface", at_least="5.2", below="6")

import datasets  # noqa: E402

_STATE = "state.json"
_SPLITS = "dataset_dict.json"

# A dataset, everything derived from it and its workers open the Arrow files by path, and nothing
# tells us when the last of them is gone. So a loaded artifact stays leased until the process ends.
_loaded: dict[Path, casstore.Artifact] = {}


def cached_dataset(
    store: casstore.Store, name: str, description: Any, make: Callable[[], Any], **options: Any
) -> Any:
    """The `Dataset` or `DatasetDict` for (name, description), calling `make()` only on a miss.

    Hit or miss, the result is that of `read_dataset`. `options` go to `save_to_disk`.
    """

    def build(stage: casstore.Stage) -> None:
        _save(make(), stage.dir, options)

    with store.get_or_build(name, description, build, staged=True) as artifact:
        return read_dataset(artifact)


def read_dataset(artifact: casstore.Artifact) -> Any:
    """Memory-map the `Dataset` or `DatasetDict` in an artifact.

    `map`, `sort` and the like write their cache files to the artifact's view, in the user's own
    store. The fingerprint comes from the artifact's id, so a later run finds them again.
    """
    if _STATE not in artifact and _SPLITS not in artifact:
        raise casstore.InvalidInput(
            f"artifact {artifact.id[:12]} has neither {_STATE} nor {_SPLITS}",
            advice="make it with `cached_dataset`, or ingest a folder that `save_to_disk` wrote",
        )
    _require_own_files(artifact)
    view = artifact.view()
    if view not in _loaded:
        _loaded[view] = copy.copy(artifact)
    loaded = datasets.load_from_disk(str(view), keep_in_memory=False)
    for split, dataset in _splits(loaded).items():
        dataset._fingerprint = hashlib.sha256(f"{artifact.id}/{split}".encode()).hexdigest()[:16]
    return loaded


def _require_own_files(artifact: casstore.Artifact) -> None:
    """`datasets` opens whatever path a dataset names, and writes its cache files beside that."""
    splits = (
        json.loads(artifact.path(_SPLITS).read_bytes())["splits"] if _SPLITS in artifact else []
    )
    named = [f"{split}/{_STATE}" for split in splits]
    for state in [name for name in (_STATE, *named) if name in artifact]:
        files = json.loads(artifact.path(state).read_bytes())["_data_files"]
        named += [posixpath.join(posixpath.dirname(state), each["filename"]) for each in files]
    if foreign := [name for name in named if name not in artifact]:
        raise casstore.InvalidInput(
            f"the dataset in artifact {artifact.id[:12]} names {foreign[0]!r:.200}, which is not "
            "one of its members",
            advice="save it again with `save_to_disk`",
        )


def _save(made: Any, folder: Path, options: dict[str, Any]) -> None:
    if not isinstance(made, datasets.Dataset | datasets.DatasetDict):
        raise casstore.InvalidInput(
            f"`make` returned {type(made).__name__}, not a Dataset or DatasetDict",
            advice="collect a stream with `Dataset.from_generator` first",
        )
    made.save_to_disk(str(folder), **options)
    for split, dataset in _splits(made).items():
        if not len(dataset):  # saved as no shard at all, it would fail to load
            dataset.save_to_disk(str(folder / split), num_shards=1)
        # The saved fingerprint reflects paths, times or chance, and would make equal data differ.
        path = folder / split / _STATE
        state = {**json.loads(path.read_bytes()), "_fingerprint": "casstore"}
        path.write_text(json.dumps(state, indent=2, sort_keys=True))


def _splits(dataset: Any) -> dict[str, Any]:
    if isinstance(dataset, datasets.DatasetDict):
        return {str(split): part for split, part in dataset.items()}
    return {"": dataset}
