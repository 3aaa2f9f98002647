"""How long the rigs run, and from which seed."""

import os
import random
import secrets

SOAK = os.environ.get("CASSTORE_SOAK") == "1"

# CI takes smaller samples. The mutants are caught by the ordinary ones, so mutate.py unsets this.
BRIEF = os.environ.get("CASSTORE_BRIEF") == "1"

# A quick run repeats itself; each soak explores. Child processes inherit the choice.
SEED = int(os.environ.get("CASSTORE_SEED") or (secrets.randbits(32) if SOAK else 0))
os.environ["CASSTORE_SEED"] = str(SEED)


def scaled(quick, soak, *, brief=None):
    if SOAK:
        return soak
    return brief if BRIEF and brief is not None else quick


def seeded(*purpose):
    """A generator of its own for each purpose, so a test runs the same alone as among others."""
    return random.Random(" ".join(map(str, (SEED, *purpose))))


def hypothesis_settings(quick, soak, *, brief=None):
    from hypothesis import HealthCheck, settings  # not in the many workers that import this file

    return settings(
        max_examples=scaled(quick, soak, brief=brief),
        deadline=None,
        database=None,
        derandomize=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
