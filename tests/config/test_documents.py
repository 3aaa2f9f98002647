import tomllib

import pytest

import casstore
from casstore.config.documents import parse, read_document
from tests.kit import python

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


def read_under_a_memory_cap(path):
    code = """
        import resource
        from casstore.config.documents import read_document

        taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + (64 << 20),) * 2)
        try:
            print(len(read_document(sys.argv[1])))
        except casstore.InvalidInput as error:
            print(error)
    """
    return python(code, path)


def test_a_long_dotted_key_is_refused_under_a_memory_cap(tmp_path):
    (path := tmp_path / "d.toml").write_text("a." * 20_000 + "a = 1\n")
    assert "line 1 is over the limit of 100 levels; flatten it" in read_under_a_memory_cap(path)


def test_yaml_that_merges_each_level_twice_is_read_or_refused_under_a_memory_cap(tmp_path):
    levels = (f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(39))
    (path := tmp_path / "d.yaml").write_text("a0: &a0 {x: 1}\n" + "".join(levels))
    outcome = read_under_a_memory_cap(path)
    assert outcome == "40" or "does not fit in memory" in outcome  # PyYAML 6.0 copies each merge


def test_a_file_that_outgrows_a_memory_cap_is_refused(tmp_path):
    (path := tmp_path / "d.json").write_text("[" + "[]," * 2_000_000 + "[]]")
    assert "does not fit in memory" in read_under_a_memory_cap(path)


@pytest.mark.parametrize("place", ["{} = 1", "[{}]", "[[{}]]", "x = {{ {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", " a ", '"=,#\\""', "'\\'"])
def test_a_key_of_too_many_parts_is_refused_wherever_it_stands(part, place):
    before = 's = """\n\'#"\\"""""\n'
    assert parse((before + place.format(".".join([part] * 100))).encode(), "toml")
    with pytest.raises(casstore.InvalidInput, match="line 3 is over the limit of 100 levels"):
        parse((before + place.format(".".join([part] * 101))).encode(), "toml")


@pytest.mark.parametrize(
    "text",
    [
        'a = "{}"',
        'a = "\\"{}"',
        "a = '{}'",
        'a = """\n""{}"""',
        "a = '''\n''{}'''",
        '"{}" = 1',
        "a = 1 # {}",
        "a = [" + "1.5, " * 200 + "]",
    ],
)
def test_dots_that_part_no_key_are_not_counted(text):
    text = text.format("a." * 200)
    assert parse(text.encode(), "toml") == tomllib.loads(text)
