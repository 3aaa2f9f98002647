"""audit.py's checks, for the folder mirror beside a scenario's store."""

import tempfile

import casstore
from casstore.mirror.index import Index, btree
from casstore.mirror.object_record import LARGEST_FRAME
from casstore.mirror.presence import spans_of

from .contents import description, read
from .scenarios import mirror_of


def observe(store):
    """As another host sees it: one that has fetched nothing before."""
    mirror = mirror_of(store)
    if not (mirror / "casstore.json").exists():
        return {}
    with tempfile.TemporaryDirectory(dir=mirror.parent.parent) as empty:
        reader = casstore.Store(empty, mirrors=[mirror], durable=False)
        return {
            ref.name: (read(reader.get(ref.name, description(ref.name))),)
            for ref in casstore.Mirror(mirror).refs()
        }


def check_verifies(store):
    if (mirror_of(store) / "casstore.json").exists():
        report = casstore.Mirror(mirror_of(store)).verify()
        assert report.ok, f"verify fails: {report}"


def collect(store):
    casstore.Mirror(mirror_of(store)).prune(grace=0)


def check_no_garbage(store):
    """Compare the files with what the refs need, without asking prune."""
    mirror = mirror_of(store)
    index = Index(str(mirror))
    head, needed = index.head(), set()
    for _, _, ref in index.records(head):
        for id in index.manifest(head, ref.id).objects():
            record = index.object(head, id)
            assert record.is_whole != head.is_packed, f"{id} is not in the mirror's layout"
            assert bool(record.recipe) == (head.has_recipes and record.size >= LARGEST_FRAME)
            needed.update(spans_of(index.backend, id, record))
    sizes = {file.name: file.size for file in index.backend.list("objects")}
    others = sizes.keys() - {span.file for span in needed}
    nodes = set()
    for root in (head.refs, head.objects, head.hooks):
        list(index.trees.items(root, seen=nodes))
    assert others == set(map(btree.file_of, nodes)), f"prune left some of {sorted(others)}"
    orphans = sum(sizes[file] for file in sizes.keys() - others) - sum(s.length for s in needed)
    assert orphans < 100_000, f"prune left {orphans} bytes of orphans in packs"
    assert not (left := list(mirror.rglob("*.tmp"))), f"prune left {left}"
