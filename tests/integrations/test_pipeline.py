"""A pipeline of cached steps with the real gpt2 tokenizer, run twice as a program."""

import json
import os
import subprocess
import sys
from pathlib import Path

from .kit import PATIENCE, ROOT, paragraphs

TEXTS = paragraphs()[:200]


def run(corpus, store):
    module, tokenizer = f"{__package__}.pipeline", os.environ["CASSTORE_TEST_TOKENIZER"]
    done = subprocess.run(
        [sys.executable, "-m", module, corpus, tokenizer],
        cwd=ROOT,
        env={**os.environ, "CASSTORE_DIR": str(store.root)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    assert "WARNING:casstore:" not in done.stderr, done.stderr
    *builds, report = done.stdout.splitlines()
    return builds, json.loads(report)


def test_a_second_run_builds_nothing_and_workers_map_the_stored_array(store, tmp_path):
    corpus = tmp_path / "corpus.jsonl"
    corpus.write_text("\n".join(json.dumps({"text": f" {text}\n"}) for text in TEXTS + TEXTS[:9]))
    builds, report = run(corpus, store)
    assert builds == ["built clean", "built tokenize", "built pack"]
    whole = "".join(f"{text}<|endoftext|>" for text in TEXTS)
    assert whole.startswith(report["text"]) and len(report["text"]) > 0.95 * len(whole)

    [packed] = [ref for ref in store.refs() if ref.name.endswith("pack")]
    stored = Path(store.artifact(packed.id).path("result"))
    assert (report["workers"], report["files"]) == (2, [str(stored)])
    assert run(corpus, store) == ([], report)
