"""Batched inference with the real all-MiniLM-L6-v2, in one process after another."""

import json
import subprocess
import sys

JOB = """
import json, os, sys
import numpy as np
from sentence_transformers import SentenceTransformer
import casstore

model = SentenceTransformer(os.environ["CASSTORE_TEST_EMBEDDER"], device="cpu")

@casstore.Store("store").cached(strict=True)
def embed(texts):
    print(json.dumps(texts))
    return model.encode(texts, batch_size=64)

texts = json.load(sys.stdin)
vectors = np.stack(embed.map(texts, batch_size=64))
assert vectors.shape == (len(texts), 384)
assert np.allclose(vectors[::51], model.encode(texts[::51]), atol=1e-4)
assert embed.map(texts, batch_size=64).built == 0  # the model is the same after its use
"""


def test_new_texts_among_thousands_are_the_only_ones_embedded(tmp_path):
    def batches_for(texts):
        done = subprocess.run(
            [sys.executable, "job.py"],
            cwd=tmp_path,
            input=json.dumps(texts),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return list(map(json.loads, done.stdout.splitlines()))

    (tmp_path / "job.py").write_text(JOB)
    texts, new = [f"note {n}" for n in range(5000)], [f"news {n}" for n in range(100)]
    assert sorted(map(len, batches_for(texts))) == [8] + [64] * 78
    for n, text in enumerate(new):
        texts.insert(51 * n, text)
    assert batches_for(texts) == [new[:64], new[64:]]
