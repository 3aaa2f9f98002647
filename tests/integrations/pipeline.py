"""Clean, tokenize, pack and load a corpus, with no code for casstore but the decorators:

python -m tests.integrations.pipeline CORPUS TOKENIZER
"""

import json
import logging
import os
import sys

import numpy as np
import pandas as pd
from torch.utils.data import DataLoader, Dataset

import casstore

from .kit import file_behind

store = casstore.Store()


@store.cached
def clean(corpus: casstore.File):
    print("built clean")
    frame = pd.read_json(corpus, lines=True)
    frame["text"] = frame["text"].str.strip()
    frame["size"] = pd.cut(frame["text"].str.len(), [0, 300, np.inf])
    return frame.drop_duplicates("text")


@store.cached
def tokenize(frame, tokenizer):
    print("built tokenize")
    return tokenizer(frame["text"].tolist())


@store.cached
def pack(batch, separator, width):
    print("built pack")
    tokens = np.concatenate([[*ids, separator] for ids in batch["input_ids"]]).astype(np.int32)
    return tokens[: len(tokens) // width * width].reshape(-1, width)


class Rows(Dataset):
    """Each row also says which process read it, and from what file."""

    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index].copy(), os.getpid(), str(file_behind(self.rows.ctypes.data))


def main(corpus, tokenizer_folder):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    rows = pack(tokenize(clean(corpus), tokenizer), tokenizer.eos_token_id, 128)
    batches = list(DataLoader(Rows(rows), 16, num_workers=2, multiprocessing_context="spawn"))
    report = {
        "text": tokenizer.decode([n for tokens, _, _ in batches for n in tokens.ravel().tolist()]),
        "workers": len({int(each) for _, ids, _ in batches for each in ids} - {os.getpid()}),
        "files": sorted({file for _, _, files in batches for file in files}),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    logging.basicConfig()
    main(*sys.argv[1:])
