"""Pin the installed casstore: write its `stored.tar.xz`, and freeze the code in its docs.

python -m compatibility.freeze SOURCE      in tests/; SOURCE is the release's source tree

Run it with the release's own interpreter. docs/internals/testing.md has the steps.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import casstore

from . import pickles, releases, samples
from .releases import FOLDER

RELEASE = Path(__file__).parent / f"release-{casstore.__version__}"


def freeze_docs(source):
    for page in [source / "README.md", *source.glob("docs/**/*.md")]:
        if blocks := re.findall(r"^```\w*\n.*?^```$", page.read_text(), re.S | re.M):
            frozen = RELEASE / page.relative_to(source)
            frozen.parent.mkdir(parents=True, exist_ok=True)
            frozen.write_text("\n\n".join(blocks) + "\n")


def freeze_repository(program, kind):
    place, lock = FOLDER / kind, FOLDER / f"{kind}.lock"
    if kind in releases.MIRRORS:
        owner = casstore.Mirror(place)
        if kind != "first-push":
            owner.create(packed=kind == "packed")
        options = {"root": FOLDER / "private" / kind, "push_to": place}
    else:
        options = {"root": place, "shared": kind == "shared"}
        owner = casstore.Store(**options)
    program.record(casstore.Store(**options, record=lock))
    owner.pin(lock=lock)
    program.fill(casstore.Store(**options), owner.pin)

    store, versions = releases.reader(FOLDER, kind, f"private/reader of {kind}"), []

    def note(role, refs):
        for ref in refs:
            fields = {field: getattr(ref, field) for field in ("name", "key", "id", "pinned")}
            members = releases.hashes(store.artifact(ref.id))
            versions.append({**fields, "role": role, "members": members})

    note("listed", listed := owner.refs())
    for name in sorted({ref.name for ref in listed}):
        for hidden in ("facts", "items", "pins"):
            note(hidden, owner.refs(f"{name}/.{hidden}/"))
    note("replaced", owner.history("versions")[1:])
    lines = ",\n".join(map(json.dumps, versions))
    (FOLDER / f"{kind}.json").write_text(f"[\n{lines}\n]\n")


def freeze_pickles(folder):
    attributes = tomllib.loads((RELEASE / "reference.toml").read_text())["attributes"]
    frozen = {}
    for label, sample in samples.make(folder).items():
        values = pickles.values(
            pickles.load(text := pickles.dump(sample, folder), folder), attributes, folder
        )
        frozen[label] = {"pickle": text, "values": values}
    (folder / "pickles.json").write_text(json.dumps(frozen, indent=1))


def make_signer():
    """The private key is thrown away."""
    key = FOLDER / "private/key"
    subprocess.check_call(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key])
    (FOLDER / "allowed_signers").write_text(f"signer {key.with_suffix('.pub').read_text()}")
    return key


def anonymous(entry):
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def freeze_stored():
    for name in [name for name in os.environ if name.startswith("CASSTORE_")]:
        del os.environ[name]
    (FOLDER / "private").mkdir(parents=True)
    (FOLDER / "project").mkdir()
    os.environ.update(
        CASSTORE_CONFIG=os.devnull,
        CASSTORE_SITE_CONFIG=os.devnull,
        CASSTORE_SCRATCH=str(FOLDER / "private"),
        CASSTORE_SIGN_WITH=str(make_signer()),
    )
    program = releases.program_of(RELEASE)
    with contextlib.chdir(FOLDER / "project"):
        program.prepare()
        for kind in releases.REPOSITORIES:
            freeze_repository(program, kind)
        del os.environ["CASSTORE_SIGN_WITH"]
        freeze_pickles(FOLDER / "samples")
    for path in (FOLDER / "shared/reserve").iterdir():  # random bytes, which only hold room
        path.write_bytes(bytes(path.stat().st_size))
    with tarfile.open(RELEASE / "stored.tar.xz", "x:xz", preset=9) as archive:
        for path in sorted(set(FOLDER.iterdir()) - {FOLDER / "private"}):
            archive.add(path, path.name, filter=anonymous)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    freeze_docs(Path(sys.argv[1]))
    freeze_stored()
