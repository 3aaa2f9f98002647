"""A real token file and its offset index, made with no network from text on this machine."""

import random
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SUFFIXES = {".py", ".pyi", ".md", ".rst", ".txt"}
LONGEST = 200_000
"""Larger files are mostly generated tables, which compress as no prose does."""
VOCABULARY, TRAINING_DOCUMENTS, BATCH = 32_000, 600, 64
END = "<|endoftext|>"


@dataclass(frozen=True)
class Corpus:
    documents: list[Any]
    """Each is a uint16 array that ends with the end-of-text token."""
    line_ends: Any
    """For each token of the vocabulary, whether it holds a newline."""

    def line_lengths(self) -> Any:
        """Return the number of tokens in each line of each document, in order."""
        ends = np.flatnonzero(self.line_ends[np.concatenate(self.documents)]) + 1
        return np.diff(ends, prepend=0)


def offsets(lengths: Any) -> Any:
    """Return where each record starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def corpus(tokens: int) -> Corpus:
    """Train a byte-level BPE tokenizer, and encode documents until `tokens` or the text ends."""
    texts = list(dict.fromkeys(_texts()))  # A repeated document would flatter deduplication.
    random.Random(0).shuffle(texts)
    tokenizer = _trained(texts[:TRAINING_DOCUMENTS])
    words = tokenizer.decode_batch([[n] for n in range(tokenizer.get_vocab_size())])
    line_ends = np.array(["\n" in word for word in words])
    documents, total = [], 0
    for start in range(0, len(texts), BATCH):
        for each in tokenizer.encode_batch_fast([t + END for t in texts[start : start + BATCH]]):
            documents.append(np.array(each.ids, np.uint16))
            total += len(documents[-1])
            if total >= tokens:
                return Corpus(documents, line_ends)
    return Corpus(documents, line_ends)


def _texts() -> Iterator[str]:
    """Yield the standard library, the installed packages and the system's documentation."""
    for root in (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "/usr/share/doc"):
        for path in sorted(Path(root).rglob("*")):
            if path.suffix in SUFFIXES and path.is_file() and 0 < path.stat().st_size <= LONGEST:
                yield path.read_text("utf-8", errors="replace")


def _trained(texts: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer
