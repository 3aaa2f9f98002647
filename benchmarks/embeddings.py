"""Batched inference with all-MiniLM-L6-v2, and what counting costs a hit.

The model needs the Python that `BENCH_TORCH` names, with sentence-transformers, and its folder in
`BENCH_EMBEDDER`. `python -m benchmarks.embeddings` runs that case there, and prints the timings.
"""

import dataclasses
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import casstore

from .harness import SCALE, Contender, Result, Timing, emptied, race, ratio

COUNT, NEW, BATCH = int(5000 * SCALE), int(100 * SCALE), 64
COLD, SECOND, PLAIN = "casstore, cold", "casstore, with 100 new texts", "a plain batched loop"

model: Any = None


def embed(texts: list[str]) -> Any:
    return model.encode(texts, batch_size=BATCH)


def _timings(scratch: Path) -> dict[str, Timing]:
    dice = random.Random(0)
    words = sorted(set(filter(str.isalpha, (random.__doc__ or "").lower().split())))
    every = [" ".join(dice.choices(words, k=dice.randint(8, 24))) for _ in range(COUNT + NEW)]
    old = [text for number, text in enumerate(every) if number % (COUNT // NEW + 1)]
    folder = scratch / "store"

    def mapped(texts: list[str], built: int) -> None:
        results = casstore.Store(folder).cached(strict=True)(embed).map(texts, batch_size=BATCH)
        assert (results.built, len(np.stack(results))) == (built, len(texts))

    def plain() -> None:
        np.concatenate([embed(old[start : start + BATCH]) for start in range(0, COUNT, BATCH)])

    def filled() -> None:
        casstore.Store(folder).cached(embed).clear()
        mapped(old, COUNT)

    embed(old[:BATCH])
    contenders = [
        Contender(COLD, lambda: mapped(old, COUNT), lambda: emptied(folder)),
        Contender(SECOND, lambda: mapped(every, NEW), filled),
        Contender(PLAIN, plain),
    ]
    return race(contenders, 3, warm=False)


def embeddings(scratch: Path) -> list[Result]:
    if not (python := os.environ.get("BENCH_TORCH")):
        return []
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    printed = subprocess.check_output([python, "-m", __name__, scratch], env=environment)
    timings = {name: Timing(**each) for name, each in json.loads(printed).items()}
    figures = [ratio(timings, PLAIN, 1.1, COLD), ratio(timings, COLD, 0.1, SECOND)]
    return [Result(f"Embed {COUNT:,} texts, in batches of {BATCH}", timings, figures)]


def same(number: int) -> int:
    return number


def counting(scratch: Path) -> Result:
    """Each call is another one, since the counts of equal calls are merged."""
    cached, numbers = casstore.Store(scratch / "store").cached(same), range(500)

    def hits() -> None:
        for number in numbers:
            cached(number)

    def uncounted() -> None:
        with (
            patch("casstore.cache.account.Account.served", lambda *_: None),
            patch("casstore.local.store.LocalStore.note_use", lambda *_: None),
        ):
            hits()

    peer = "the same, uncounted"
    timings = race([Contender("casstore", hits), Contender(peer, uncounted)], 41, per=len(numbers))
    return Result("Count a hit", timings, [ratio(timings, peer, 1.05)])


if __name__ == "__main__":
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(os.environ["BENCH_EMBEDDER"], device="cpu")
    found = _timings(Path(sys.argv[1]))
    print(json.dumps({name: dataclasses.asdict(each) for name, each in found.items()}))
