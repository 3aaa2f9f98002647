"""What every version must open and hit, under any Python and numpy. It needs no pytest or extra.

python -m compatibility.check      in tests/, so that the installed casstore is the one checked
"""

import tempfile
from functools import partial
from pathlib import Path

from . import formats, releases

HERE = Path(__file__).parent

CHECKS = {
    "keys-1": partial(formats.check_keys_and_ids, HERE / "keys-1.json"),
    "format-1": partial(formats.check_archive, HERE / "format-1.tar.gz"),
    "chunks-1": partial(formats.check_chunks, HERE / "chunks-1.tar.gz"),
    "teams-1": partial(formats.check_teams, HERE / "teams-1.tar.gz"),
}
for release in releases.RELEASES:
    for kind in releases.REPOSITORIES:
        CHECKS[f"{release.name} {kind}"] = partial(releases.check_release, release, kind)
    CHECKS[f"{release.name} journal"] = partial(releases.check_journal, release)

if __name__ == "__main__":
    for check in CHECKS.values():
        with tempfile.TemporaryDirectory() as temporary:
            check(Path(temporary))
