import random

from hypothesis import given
from hypothesis import strategies as st

from casstore.mirror import blobs
from casstore.mirror.index import btree
from casstore.mirror.index.rewrite import Rewrite

KEYS = st.text("abc", min_size=1, max_size=4)
PADDING = "x" * 20_000  # three or four items a node, so that a few dozen keys make a deep tree


class Memory:
    location, folder = "memory", None

    def __init__(self):
        self.files = {}

    def read(self, name, start=0, *, fresh=False):
        yield self.files[name]


@given(st.lists(st.dictionaries(KEYS, st.none() | st.integers(), max_size=30), max_size=6), KEYS)
def test_a_tree_behaves_as_a_sorted_dict_and_knows_which_nodes_die(batches, prefix):
    memory, root, model = Memory(), None, {}
    trees = btree.Trees(memory)
    for number, edits in enumerate(batches):
        rewrite = Rewrite(trees, blobs.new_token(number))
        root = rewrite.apply(root, {key + PADDING: value for key, value in edits.items()})
        memory.files.update({btree.file_of(pointer): data for pointer, data in rewrite.new.items()})
        for pointer in rewrite.replaced:
            del memory.files[btree.file_of(pointer)]
        model = {key + PADDING: value for key, value in edits.items()} | {
            key: value for key, value in model.items() if key.removesuffix(PADDING) not in edits
        }
        live = sorted(item for item in model.items() if item[1] is not None)
        trees = btree.Trees(memory)
        assert list(trees.items(root)) == live
        assert list(trees.items(root, prefix)) == [
            item for item in live if item[0].startswith(prefix)
        ]
        assert all(trees.get(root, key) == value for key, value in model.items())


def test_many_small_commits_leave_little_garbage_and_a_shallow_tree():
    memory, refs, objects, rng = Memory(), None, None, random.Random(0)
    trees = btree.Trees(memory)
    for number in range(1000):
        rewrite = Rewrite(trees, token := blobs.new_token(number))
        ids = [rng.randbytes(32).hex() for _ in range(3)]
        refs = rewrite.apply(refs, {f"tokens\0{ids.pop()}": "x" * 480}, depth=3)
        objects = rewrite.apply(objects, {id: [token, 100, False] for id in ids})
        memory.files.update({btree.file_of(pointer): data for pointer, data in rewrite.new.items()})
    assert sum(map(len, memory.files.values())) < 1000 * 11_000
    assert trees.node(refs).level == 2

    # A large commit joins the small nodes again.
    rewrite = Rewrite(trees, blobs.new_token(1000))
    rewrite.apply(objects, {rng.randbytes(32).hex(): 0 for _ in range(5000)})
    assert len(rewrite.new) < 60
