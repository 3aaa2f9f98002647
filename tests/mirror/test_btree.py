from hypothesis import given
from hypothesis import strategies as st

from casstore.mirror import blobs
from casstore.mirror.index import btree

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
        rewrite = btree.Rewrite(trees, blobs.new_token(number))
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
