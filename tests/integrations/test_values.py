"""The values of torch, transformers and datasets, as results, members and arguments."""

import os

import datasets
import pytest
import torch
import transformers
from hypothesis import strategies as st

import casstore
from tests.formats.kit import Trips, cases, for_all
from tests.formats.strict import assert_same
from tests.rigs.parsers import forgery

from .kit import file_behind, paragraphs

DTYPES = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.complex64]
TEXTS = paragraphs()[:4]


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    return Trips(tmp_path_factory.mktemp("trips") / "store")


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(
        os.environ["CASSTORE_TEST_TOKENIZER"], pad_token="<|endoftext|>"
    )


tensors = st.builds(
    lambda items, dtype: torch.tensor(items).reshape(2, 2).to(dtype),
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.sampled_from(DTYPES),
)
shapes = st.sampled_from(
    [
        lambda tensor: tensor,
        lambda tensor: tensor.T,
        lambda tensor: tensor[1, 1],
        lambda tensor: tensor[:0],
        lambda tensor: tensor.conj(),
        lambda tensor: tensor.to_sparse(),
        lambda tensor: tensor.to_sparse(1),
        lambda tensor: tensor.to_sparse_csr(),
        lambda tensor: tensor.to_sparse_csc(),
        lambda tensor: tensor.to_sparse_bsr((1, 2)),
        lambda tensor: torch.sparse_coo_tensor([[1, 1]], tensor[:, 0], [3]),
        lambda tensor: torch.nn.Parameter(tensor, tensor.is_floating_point()),
        lambda tensor: torch.nn.Parameter(tensor[:1, 0], False),
        lambda tensor: (tensor.shape, {tensor.dtype}, [tensor] * 40),
    ]
)


@for_all(tensors, shapes, examples=120)
def test_a_tensor_comes_back_the_same(trips, tensor, shape):
    trips.check(shape(tensor))


@for_all(tensors, shapes, tensors, shapes, examples=60)
def test_different_tensors_have_different_keys(trips, one, shape, other, other_shape):
    trips.check_keys(shape(one), shape(other))
    trips.check_keys(shape(one), other_shape(one))


@for_all(tensors)
def test_the_layout_of_a_tensor_is_no_part_of_its_key(trips, tensor):
    strided = torch.stack([tensor, tensor], -1)[..., 0]
    trips.check_one_key(tensor, tensor.T.contiguous().T, strided)


def model(seed=0, activation=torch.nn.ReLU, dropout=0.1):
    torch.manual_seed(seed)
    layers = torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout(dropout)
    return torch.nn.Sequential(*layers, activation())


def test_a_state_dict_comes_back_the_same_and_loads(trips):
    trips.check(state := model().state_dict())
    (other := model(1)).load_state_dict(trips.as_result(state))
    assert_same(other.state_dict(), state)


def test_an_optimizers_state_comes_back_the_same(trips):
    optimizer = torch.optim.Adam((trained := model()).parameters())
    trained(torch.eye(2)).sum().backward()
    optimizer.step()
    trips.check(optimizer.state_dict())


def test_a_module_is_keyed_by_its_layers_weights_buffers_and_mode(trips):
    (used := model().eval())(torch.eye(2))
    trips.check_one_key(model().eval(), used)
    (with_statistics := model())(torch.eye(2))
    trips.check_all_differ(
        *(model(), model(1), model().eval(), model().double(), with_statistics),
        *(model(activation=torch.nn.Tanh), model(dropout=0.2), model().requires_grad_(False)),
    )


@pytest.mark.parametrize("kind", [None, "np", "pt"])
def test_a_batch_encoding_comes_back_with_its_tensors_and_words(trips, tokenizer, kind):
    batch = tokenizer(TEXTS, padding=True, return_tensors=kind)
    trips.check(batch)
    assert trips.as_result(batch).word_ids(1) == batch.word_ids(1)
    trips.check_all_differ(batch, tokenizer(TEXTS[::-1], padding=True, return_tensors=kind))


def test_a_batch_of_features_comes_back_the_same(trips):
    trips.check(transformers.BatchFeature({"pixels": torch.ones(2, 3)}))


def dataset():
    columns = {"text": TEXTS, "label": [0, 1, 1, 0], "turns": [[{"role": "user"}]] * 4}
    labels = datasets.ClassLabel(names=["no", "yes"])
    return datasets.Dataset.from_dict(columns, split="train").cast_column("label", labels)


@cases(
    plain=dataset,
    named=lambda: datasets.Dataset.from_dict({"a": [1]}, split=datasets.Split("test[:10%]")),
    shuffled=lambda: dataset().shuffle(seed=1),
    empty=lambda: dataset().filter(lambda row: False),
    mapped=lambda: dataset().map(lambda row: {"size": len(row["text"])}),
    formatted=lambda: dataset().with_format("torch", ["label"], dtype=torch.int32),
    numpy=lambda: dataset().with_format("numpy"),
    splits=lambda: dataset().train_test_split(0.5, seed=0),
)
def test_a_dataset_comes_back_the_same(trips, value):
    trips.check(value())


def test_a_dataset_is_mapped_and_keyed_by_its_rows(trips):
    copy = trips.as_result(whole := dataset())
    assert file_behind(copy.data.table["text"].chunk(0).buffers()[-1].address)
    trips.check_one_key(picked := whole.select([3, 0]), picked.flatten_indices())
    trips.check_all_differ(
        *(whole, whole.select([0, 1]), whole.select([1, 0]), whole.with_format("numpy")),
        *(whole.with_transform(each) for each in (lambda rows: rows, lambda rows: {})),
    )


@cases(
    listed=torch.eye(2).to_sparse(),
    compressed=torch.eye(2).to_sparse_csr(),
    others=(torch.nn.Parameter(torch.eye(2)), torch.Size([1]), torch.int8),
    encoding=transformers.BatchEncoding({"ids": [1]}),
    splits=datasets.DatasetDict(train=dataset()),
)
def test_a_forged_bundle_is_read_or_refused(value):
    refused = 0
    for _, data in forgery.forgeries(value):
        try:
            forgery.read_bytes(data)
        except casstore.Corrupt:
            refused += 1
    assert refused


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_tensor_with_an_index_out_of_bounds_is_refused(layout):
    data = forgery.packed(torch.eye(78)[77:].to_sparse(layout=layout))
    sound, wild = (number.to_bytes(8, "little") for number in (77, 2**40))
    assert data.count(sound) == 1
    with pytest.raises(casstore.Corrupt):
        forgery.read_bytes(data.replace(sound, wild))


def test_a_forged_tensor_cannot_be_quantized_and_a_feature_cannot_name_a_function():
    tensor = forgery.packed(torch.ones(2, dtype=torch.uint8)).replace(b'"uint8"', b'"qint8"')
    with pytest.raises(casstore.Corrupt, match="quantized"):
        forgery.read_bytes(tensor)
    with pytest.raises(casstore.Corrupt, match="unknown type"):
        forgery.read_bytes(forgery.packed(dataset()).replace(b"ClassLabel", b"dataclass"))
