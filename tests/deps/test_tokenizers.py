"""Real tokenizers, which change as they are used, as arguments, globals and closed-over values."""

import importlib.util
import io
import json
import os
import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.kit import python
from tests.support.needs import need

for library in ("sentencepiece", "tiktoken", "tokenizers", "transformers"):
    need(importlib.util.find_spec(library), f"needs {library}")

TEXT = "the cat sat"
WORDS = ["the", "cat", "sat", "on", "a", "mat"]
OTHER_WORDS = ["a", "dog", "sat", "by", "the", "cat"]
TOKENIZER = None


def make_tokenizers(words):
    from tokenizers import Tokenizer, models, pre_tokenizers

    vocabulary = {word: n for n, word in enumerate(["[UNK]", "[PAD]", *words])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


def make_transformers(words):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=make_tokenizers(words),
        unk_token="[UNK]",
        pad_token="[PAD]",
        model_max_length=8,
    )


def make_sentencepiece(words):
    from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

    SentencePieceTrainer.train(
        sentence_iterator=iter(word for n, word in enumerate(words, 1) for _ in range(n)),
        model_writer=(model := io.BytesIO()),
        model_type="word",
        vocab_size=len(words) + 3,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return SentencePieceProcessor(model_proto=model.getvalue())


def make_tiktoken(words, special_tokens=()):
    from tiktoken import Encoding

    tokens = [*(bytes([n]) for n in range(256)), *(word.encode() for word in words if word[1:])]
    return Encoding(
        "tiny",
        pat_str=r"\w+|\W",
        mergeable_ranks={token: n for n, token in enumerate(tokens)},
        special_tokens={token: n for n, token in enumerate(special_tokens, len(tokens))},
    )


def use_tokenizers(tokenizer):
    tokenizer.decode(tokenizer.encode_batch([TEXT, "a"])[0].ids)


def use_transformers(tokenizer):
    tokenizer.decode(tokenizer(TEXT * 9)["input_ids"])  # it notes that it has warned of the length
    tokenizer(TEXT, text_target=TEXT, split_special_tokens=True)
    tokenizer([TEXT, "a"], padding=True, truncation=True, max_length=2)


def use_sentencepiece(tokenizer):
    tokenizer.decode(tokenizer.encode([TEXT, "a"], out_type=str, add_bos=True))


def use_tiktoken(tokenizer):
    tokenizer.decode(tokenizer.encode(TEXT, allowed_special="all"))


class Kind(NamedTuple):
    make: Callable
    use: Callable


KINDS = {
    "transformers": Kind(make_transformers, use_transformers),
    "tokenizers": Kind(make_tokenizers, use_tokenizers),
    "sentencepiece": Kind(make_sentencepiece, use_sentencepiece),
    "tiktoken": Kind(make_tiktoken, use_tiktoken),
}


def ids_of(tokenizer):
    encoded = tokenizer.encode(TEXT)
    return encoded if isinstance(encoded, list) else encoded.ids


def as_an_argument(store, tokenizer):
    """Return a cached function that uses the tokenizer, and the arguments to call it with."""
    return store.cached("argument")(ids_of), [tokenizer]


def as_a_global(store, tokenizer):
    global TOKENIZER
    TOKENIZER = tokenizer
    return store.cached("global")(lambda: ids_of(TOKENIZER)), []


def closed_over(store, tokenizer):
    return store.cached("closure")(lambda: ids_of(tokenizer)), []


PLACES = [as_an_argument, as_a_global, closed_over]
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
each_place = pytest.mark.parametrize("place", PLACES)


def call(store, tokenizer, place=as_an_argument):
    function, arguments = place(store, tokenizer)
    return function(*arguments)


def hits(store, tokenizer, place=as_an_argument):
    """Say whether the call would hit, with nothing unseen."""
    function, arguments = place(store, tokenizer)
    explanation = function.explain(*arguments)
    return explanation.hit and not explanation.unseen


def assert_told_apart(store, first, second, place=as_an_argument):
    assert ids_of(first) != ids_of(second)
    assert call(store, first, place) == ids_of(first)
    assert call(store, second, place) == ids_of(second)


@each_kind
@each_place
def test_a_tokenizer_has_one_key_before_and_after_use(store, kind, place):
    tokenizer = kind.make(WORDS)
    assert not hits(store, tokenizer, place)
    assert call(store, tokenizer, place) == ids_of(kind.make(WORDS))
    kind.use(tokenizer)
    assert hits(store, tokenizer, place)
    assert hits(store, kind.make(WORDS), place)


@each_kind
def test_a_tokenizer_that_was_sent_to_a_worker_keeps_its_key(store, kind):
    call(store, tokenizer := kind.make(WORDS))
    assert hits(store, pickle.loads(pickle.dumps(tokenizer)))


def test_every_tokenizer_hits_in_another_process(store, tmp_path):
    for kind in KINDS.values():
        for place in PLACES:
            kind.use(tokenizer := kind.make(WORDS))
            call(store, tokenizer, place)
    code = f"""
        import json
        sys.path.insert(0, sys.argv[2])
        from {__name__} import KINDS, PLACES, WORDS, hits
        store = casstore.Store(sys.argv[1])
        found = {{}}
        for name, kind in KINDS.items():
            kind.use(tokenizer := kind.make(WORDS))
            found[name] = [hits(store, tokenizer, place) for place in PLACES]
        print(json.dumps(found))
    """
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    printed = python(code, store.root, Path(__file__).parents[2], cwd=tmp_path, env=environment)
    assert json.loads(printed) == {name: [True] * len(PLACES) for name in KINDS}


@each_kind
@each_place
def test_tokenizers_of_other_vocabularies_are_told_apart(store, kind, place):
    assert_told_apart(store, kind.make(WORDS), kind.make(OTHER_WORDS), place)


@pytest.mark.parametrize("make", [make_transformers, make_tokenizers])
@each_place
def test_a_token_that_is_added_between_two_calls_misses(store, make, place):
    function, arguments = place(store, tokenizer := make(WORDS))
    before = function(*arguments)
    tokenizer.add_tokens(["cat sat"])
    assert function(*arguments) == ids_of(tokenizer) != before


def test_a_special_token_of_tiktoken_misses(store):
    call(store, make_tiktoken(WORDS))
    assert not hits(store, make_tiktoken(WORDS, ["<end>"]))


def test_the_truncation_of_a_bare_tokenizer_counts(store):
    (truncating := make_tokenizers(WORDS)).enable_truncation(2)
    assert_told_apart(store, make_tokenizers(WORDS), truncating)


def test_the_options_of_a_sentencepiece_model_count(store):
    plain = make_sentencepiece(WORDS)
    ending = type(plain)(model_proto=plain.serialized_model_proto(), add_eos=True)
    assert_told_apart(store, plain, ending)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("padding_side", "left"),
        ("model_max_length", 2),
        ("pad_token", "[UNK]"),
        ("chat_template", "{{ messages }}"),
    ],
)
def test_a_setting_of_a_hugging_face_tokenizer_misses(store, name, value):
    call(store, tokenizer := make_transformers(WORDS))
    setattr(tokenizer, name, value)
    assert not hits(store, tokenizer)


def test_a_hugging_face_tokenizer_hits_whether_or_not_it_was_loaded_offline(store, tmp_path):
    (tokenizer := make_transformers(WORDS)).save_pretrained(tmp_path / "saved")
    load = type(tokenizer).from_pretrained
    call(store, load(tmp_path / "saved", local_files_only=True))
    # The tests run offline, where the library sets this whatever it is asked for.
    (online := load(tmp_path / "saved")).init_kwargs["local_files_only"] = False
    assert hits(store, online)


def test_a_hugging_face_tokenizer_hits_from_a_copy_of_its_folder(store, tmp_path):
    (tokenizer := make_transformers(WORDS)).save_pretrained(tmp_path / "here" / "saved")
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    load = type(tokenizer).from_pretrained
    call(store, load(tmp_path / "here" / "saved"))
    assert hits(store, load(tmp_path / "there" / "saved"))
