"""Repacking and upgrading both write objects anew, and then swap their records in one commit.

The old files are then named by no generation, so prune deletes them after the grace time. Until
then, readers that hold the old records go on as before.
"""

from collections.abc import Mapping

from ...model.ids import ObjectId
from ..index import Edit, Index
from ..index.generation import Generation
from ..index.records import RefRecord
from ..places import ObjectRecord
from ..write.sending import Sent


def commit_moves(
    index: Index,
    token: str,
    old: Mapping[ObjectId, ObjectRecord],
    new: Mapping[ObjectId, Sent],
) -> list[ObjectId]:
    """Give objects their new places and close the upload. Return those that were moved.

    An object stays if its record has changed meanwhile, because the new one may rest on files that
    only the old one kept. If prune has closed the upload, all stay.
    """
    moved: list[ObjectId] = []

    def edit_for(head: Generation) -> Edit | None:
        moved.clear()
        if token not in head.uploads:
            return None
        edit = Edit(close={token})
        for id in sorted(new):
            record = index.object(head, id)
            if record and record.lies_as(old[id]) and new[id].holds_in(index, head):
                new[id].add_to(edit, head, id, is_manifest=record.is_manifest)
                moved.append(id)
        if any(record and record.is_manifest for record in edit.objects.values()):
            for key, value in index.trees.items(head.refs):
                ref = RefRecord.parse(value, key.partition("\0")[2])
                if manifest := edit.objects.get(ref.id):
                    edit.refs[key] = ref._replace(manifest=manifest)
        return edit

    index.commit(edit_for)
    return moved
