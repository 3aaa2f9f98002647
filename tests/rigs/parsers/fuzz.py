"""Coverage-guided fuzzing of one parser. Other arguments go to libFuzzer:

python -m tests.rigs.parsers.fuzz manifest -max_total_time=600
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["casstore", "yaml", "tomllib"]):
    import tomllib  # noqa: F401

    import casstore.config.yaml_documents  # noqa: F401  (or they load later, uninstrumented)

    from .targets import TARGETS


def main(name, *flags):
    target = TARGETS[name]
    with atheris.instrument_imports(include=["casstore"]):
        seeds = list(target.seeds)  # which may import more of it
    with tempfile.TemporaryDirectory(prefix="corpus-") as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], "-rss_limit_mb=1024", "-timeout=20", *flags, corpus], target.run
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
