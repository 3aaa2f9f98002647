import pytest

import casstore
from casstore.config.documents import read_document

VALUE = {"name": "café", "lr": 1e-4, "n": 10, "country": "no", "on": [True], "sub": {"a": "x\ny"}}
TEXTS = {
    "json": '{"sub": {"a": "x\\ny"},\n"on": [true], "country": "no",\n'
    '"n": 10, "lr": 1e-4, "name": "café"}\n',
    "yaml": "name: café\nlr: 1e-4\nn: 010\ncountry: no\non: [true]\nsub:\n  a: |-\n    x\n    y\n",
    "toml": 'name = "café"\nlr = 1e-4\nn = 10\ncountry = "no"\non = [true]\n'
    '[sub]\na = """x\ny"""\n',
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("syntax", TEXTS)
def test_a_file_however_saved_has_the_key_of_the_equal_dict(tmp_path, syntax, encoding, newline):
    path = tmp_path / f"d.{syntax}"
    path.write_bytes(TEXTS[syntax].replace("\n", newline).encode(encoding))
    assert casstore.describe(read_document(str(path))).key == casstore.describe(VALUE).key


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.json", '{"a": {"seed": 1, "seed": 2}}'),
        ("d.yaml", "a:\n  seed: 1\n  seed: 2\n"),
        ("d.toml", "seed = 1\nseed = 2\n"),
        ("d.toml", "a = {seed = 1, seed = 2}"),
    ],
)
def test_duplicate_keys_are_refused_by_name(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(casstore.InvalidInput, match=r"'seed'.*twice"):
        read_document(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("d.json", b'{"a":\n"caf\xe9"}', "line 2 is not UTF-8"),
        ("d.json", b'{"a": 1,}', "not valid JSON"),
        ("d.yaml", b"a: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("d.yaml", b"# nothing", "empty"),
        ("d.toml", b"", "empty"),
        ("d.toml", "a =\xa01".encode(), "no-break space"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(casstore.InvalidInput, match=cause):
        read_document(str(tmp_path / name))
