"""One user builds and signs, one audits and reproduces, and one tampers and is caught."""

import json
import os

import pytest

from tests.support.users import ALICE, BOB, TEAM, User, make_folder
from tests.teams.conftest import make_key

MALLORY = User(61004, groups=(TEAM,))

TRAINING = """
import numpy as np, casstore
store = casstore.Store()

@store.cached("tokens")
def tokenize(corpus):
    return np.frombuffer(corpus["data"], np.uint8) + {offset}

print(tokenize(store.get("corpus")).sum())
"""


@pytest.mark.server
@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_build_sign_audit_reproduce_tamper_and_expire(public_path, request, kind):
    team = make_folder(public_path / "team", ALICE, group=TEAM, mode=0o2775)
    url = request.getfixturevalue("s3").url if kind == "s3" else team / "mirror"
    homes = {user: make_folder(public_path / str(user.uid), user) for user in (ALICE, BOB, MALLORY)}
    keys = {user: make_key(homes[user] / "key") for user in (ALICE, MALLORY)}
    for user, key in keys.items():
        os.chown(key.path, user.uid, user.gid)
    (allowed := public_path / "allowed_signers").write_text(f"alice {keys[ALICE].public}\n")
    lock = team / "run.lock"

    def settings(user, **more):
        found = {"DIR": homes[user] / "store", "MIRRORS": url, **more}
        if user in keys:
            found |= {"SIGN_WITH": keys[user].path, "PUSH_TO": url}
        if user is not MALLORY:
            found["TRUST"] = allowed
        return {f"CASSTORE_{name}": value for name, value in found.items()}

    def cli(user, *words, **options):
        return user.cli(*words, env=settings(user), **options)

    def train(user, offset=0, check=True, **more):
        (script := homes[user] / "train.py").write_text(TRAINING.format(offset=offset))
        code = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
        return user.python(code, env=settings(user, **more), check=check)

    cli(ALICE, "mirror", "init", url)
    cli(ALICE, "put", "corpus", "-", input="good")
    cli(ALICE, "put", "scratch", "-", input="x" * 100_000)
    result = train(ALICE, RECORD=lock).stdout
    cli(ALICE, "mirror", "pin", url, "--lock", lock)

    shown = json.loads(cli(BOB, "show", "tokens", "--json").stdout)
    assert (shown["provenance"]["user"], shown["signature"]["signer"]) == ("uid 61001", "alice")
    assert shown["provenance"]["function"] == "__main__.tokenize"
    assert "└── tokens@" in cli(BOB, "lineage", "corpus", "--reverse").stdout
    assert train(BOB, NO_BUILD=1).stdout == result

    cli(MALLORY, "put", "corpus", "-", "--overwrite", input="poison")
    caught = train(BOB, check=False).stderr
    assert "corpus is not trusted: it is signed by SHA256:" in caught
    log = json.loads(cli(BOB, "mirror", "log", url, "corpus", "--json").stdout)
    assert [(v["provenance"]["user"], v["pinned"]) for v in log] == [
        ("uid 61004", False),
        ("uid 61001", True),
    ]

    assert cli(BOB, "mirror", "rm", url, "--older-than", "1ms").stdout.endswith("removed 2 refs\n")
    pruned = json.loads(cli(BOB, "mirror", "prune", url, "--grace", "0", "--json").stdout)
    assert pruned["freed_bytes"] and pruned["kept_bytes"] < 20_000
    cli(BOB, "mirror", "verify", url)
    assert train(BOB, offset=1, LOCK=lock, DIR=homes[BOB] / "fresh").stdout == result
