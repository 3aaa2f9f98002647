import pickle

import pytest

import casstore
from casstore.config.settings import default_root


@pytest.fixture
def files(tmp_path, monkeypatch):
    site, user = tmp_path / "site.toml", tmp_path / "casstore/config.toml"
    user.parent.mkdir()
    monkeypatch.setenv("CASSTORE_SITE_CONFIG", str(site))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return site, user


def test_arguments_beat_the_environment_which_beats_the_user_who_beats_the_site(
    files, tmp_path, monkeypatch
):
    def mirrors(**options):
        return casstore.Store(tmp_path / "store", **options).mirrors

    site, user = files
    site.write_text('mirrors = ["/site"]')
    assert mirrors() == ("/site",)
    user.write_text('mirrors = ["beside", "https://host/a/"]', encoding="utf-8-sig")
    assert mirrors() == (str(user.parent / "beside"), "https://host/a")
    monkeypatch.setenv("CASSTORE_MIRRORS", "/a, /b")
    assert mirrors() == ("/a", "/b")
    assert mirrors(mirrors=[]) == ()


def test_the_configured_budget_is_gcs_default(files, tmp_path):
    files[0].write_text('max_size = "1 kB"')
    store = casstore.Store(tmp_path / "store")
    store.publish("a", {"v": bytes(2000)})
    assert store.gc(max_size="1M").evicted == []
    assert len(store.gc().evicted) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mirror = []", "'mirror' is not a setting"),
        ('max_size = "big"', "not a size"),
        ("mirrors = [1]", "path or a URL"),
        ("max_size = 5G", "TOML"),
    ],
)
def test_a_bad_file_is_refused_by_path_and_cause(files, tmp_path, text, cause):
    files[1].write_text(text)
    with pytest.raises(casstore.InvalidInput, match=f"config.toml: .*{cause}"):
        casstore.Store(tmp_path / "store")


def test_settings_are_copied_on_entry_and_pickle(tmp_path):
    mirrors = ["/a"]
    store = casstore.Store(tmp_path, mirrors=mirrors, durable=False)
    mirrors.append("/b")
    assert pickle.loads(pickle.dumps(store)).mirrors == store.mirrors == ("/a",)


@pytest.mark.parametrize(
    "url", ["s3://key:hush@bucket/x", "https://user:hush@host/x", "https://host/x?token=hush"]
)
def test_credentials_in_a_url_are_refused_and_not_repeated(tmp_path, url):
    with pytest.raises(casstore.InvalidInput) as raised:
        casstore.Store(tmp_path, mirrors=[url])
    assert "hush" not in str(raised.value)


def test_every_public_name_exists():
    assert all(getattr(casstore, name) for name in casstore.__all__)


def test_the_default_root_on_macos_is_among_its_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("sys.platform", "darwin")
    assert default_root() == f"{tmp_path}/Library/Caches/casstore"
