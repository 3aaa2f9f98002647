"""Artifacts that say what they should hold, so that any read can be checked on its own.

A label such as "v1" determines every member. All artifacts share one object.
"""

import functools

import numpy as np
from blake3 import blake3

LARGE = (1 << 20) + 4096  # past the size at which an object is streamed instead of buffered
MANY = 70  # past the count at which one syncfs replaces an fsync each


def noise(label, size):
    return blake3(label.encode()).digest(size)


@functools.lru_cache(maxsize=64)
def members(label):
    size = LARGE if label.startswith("large") else 3000
    data = noise(label, size)
    if label.startswith("edited"):  # it shares half of its chunks with "large"
        data = noise("large", LARGE)[: LARGE // 2] + noise(label, LARGE // 2)
    parts = range(MANY if label.startswith("many") else 0)
    return {
        "label": label,
        "array": np.frombuffer(data, np.uint16),
        "shared": noise("shared", 700),
        **{f"parts/{part}": noise(f"{label} {part}", 20) for part in parts},
    }


def description(name):
    return {"for": name}


def read(artifact):
    """Check every byte against the label and against its hash, and return the label."""
    label = artifact["label"]
    expected = members(label)
    assert set(artifact) == set(expected), f"{label} has the wrong members"
    for name, value in expected.items():
        same = np.array_equal(artifact[name], value) if name == "array" else artifact[name] == value
        assert same, f"wrong hit: {name} of {label} has other content"
        path = artifact.path(name)
        assert path.name.startswith(blake3(path.read_bytes()).hexdigest()), f"{path} has changed"
    return label
