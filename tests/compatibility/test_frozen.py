import pytest

from .check import CHECKS


@pytest.mark.parametrize(("check", "path"), CHECKS, ids=[path.name for _, path in CHECKS])
def test_what_a_release_wrote_still_opens_and_hits(check, path, tmp_path):
    check(path, tmp_path)


def test_every_released_format_is_among_them():
    assert {"keys-1.json", "format-1.tar.gz", "chunks-1.tar.gz", "teams-1.tar.gz"} <= {
        path.name for _, path in CHECKS
    }
