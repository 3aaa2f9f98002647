"""Stream shards from a mirror through a small cache, and resume in the middle of an epoch.

python examples/integrations/pytorch_streaming.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import casstore
from casstore.integrations.pytorch import StreamingDataset


def publish(folder, url):
    casstore.Mirror(url).create(packed=True)
    random, members = np.random.default_rng(0), {}
    for shard in range(10):
        members[f"tokens/{shard}"] = random.integers(50_000, size=(400, 512), dtype=np.int32)
        members[f"labels/{shard}"] = random.integers(2, size=400)
    casstore.Store(folder / "publisher", push_to=url).publish("example/corpus", members)


def train(url, checkpoint):
    store = casstore.Store(mirrors=[url], cache_size="4M")
    columns = {"tokens": "tokens/*", "labels": "labels/*"}
    dataset = StreamingDataset(store.get("example/corpus"), columns, shuffle=True, batch_size=50)
    loader = DataLoader(dataset, batch_size=50, num_workers=2)

    if checkpoint.exists():
        dataset.load_state_dict(torch.load(checkpoint))
    for epoch in range(dataset.epoch, 2):
        dataset.set_epoch(epoch)
        for batches, batch in enumerate(loader, start=1):
            step(batch)
            if batches % 10 == 0:
                torch.save(dataset.state_dict(loader, batches), checkpoint)


class Preempted(Exception):
    pass


steps = []


def step(batch):
    steps.append(len(batch["labels"]))
    if len(steps) == 103:
        raise Preempted


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    publish(folder, folder / "mirror")
    try:
        train(folder / "mirror", folder / "checkpoint.pt")
    except Preempted:
        train(folder / "mirror", folder / "checkpoint.pt")

    print(f"two epochs of 80 batches took {len(steps)} steps")
