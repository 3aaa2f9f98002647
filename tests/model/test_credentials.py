"""Which values count as credentials, and what a description keeps of them. All are made up."""

import dataclasses
import pickle
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

import casstore
from casstore.model.concealing import concealed
from casstore.model.credentials import is_credential
from casstore.model.difference import render

HUSH = "hush77"
TOKEN = "q8ZrT2vXk0LmWn5YbJd3"


@dataclasses.dataclass
class Database:
    host: str
    pwd: str


CREDENTIALS = [
    f"postgresql://etl:{HUSH}@db.invalid/sales",
    f"mysql+pymysql://etl:a/{HUSH}@db.invalid:3306/sales",
    f"redis://:{HUSH}@cache.invalid",
    f"https://{HUSH}@git.invalid/team/data.git",
    f"simplecache::s3://id:{HUSH}@bucket/key",
    f"etl:{HUSH}@tcp(db.invalid:3306)/sales",
    f"jdbc:oracle:thin:etl/{HUSH}@db.invalid:1521:sales",
    f"https://bucket.invalid/a.parquet?X-Amz-Signature={HUSH}",
    f"https://api.invalid/rows?page=2&k={HUSH}",
    f"https://app.invalid/callback#access={HUSH}",
    f"https://hooks.invalid/services/T01/B02/{TOKEN}",
    "https://node.invalid/v3/0f3a9c1e77b24d5e8a6c0b1d2e3f4a5b",
    f"host=db.invalid user=etl password={HUSH}",
    f"Driver=SQL;Server=db.invalid;UID=etl;PWD={HUSH};",
    f"AccountName=data;AccountKey={HUSH}==",
    f'{{"type": "service_account", "private_key": "{HUSH}"}}',
    f"-----BEGIN OPENSSH PRIVATE KEY-----\n{HUSH}",
    f"Bearer {HUSH}",
    f"curl -H 'X-Api-Key: {HUSH}' https://api.invalid",
    f"PGPASSWORD={HUSH} psql sales",
    f":{HUSH}@cache.invalid:6379",
    f"scott/{HUSH}@orcl",
    f"postgresql://etl:a {HUSH}@db.invalid",
    f"CREATE SECRET (TYPE s3, SECRET '{HUSH}')",
    f"fetch --password \\\n    '{HUSH}'",
    f"curl --user etl:{HUSH} https://api.invalid",
    [{"name": "DB_PASSWORD", "value": HUSH}],
    {"dbpass": HUSH, "basic.auth.user.info": f"etl:{HUSH}", "api_key": 770077},
    ["aws", "configure", "set", "aws_secret_access_key", HUSH],
    [("Authorization", "hush")],
    TOKEN,
    TOKEN.encode(),
    "0f3a9c1e-77b2-4d5e-8a6c-0b1d2e3f4a5b",
    {"Authorization": HUSH},
    {"headers": {"X-Whatever": HUSH}},
    {"cookies": {"theme": HUSH}},
    {"storage_options": {"client_kwargs": {"aws_secret_access_key": HUSH}}},
    {"slackToken": HUSH},
    {"key": HUSH},
    {"auth": ("etl", HUSH)},
    {"password": 770077},
    {"password": HUSH.encode()},
    {1: "a", "api_key": HUSH},
    {TOKEN: "a"},
    {TOKEN, "a", "z"},
    [("Cookie", HUSH)],
    Database("db.invalid", HUSH),
    ["curl", "-u", f"etl:{HUSH}", "https://api.invalid"],
    ["fetch", "--token", HUSH],
    ["fetch", f"--db-password={HUSH}"],
    ["mysql", f"-p{HUSH}"],
    ["sh", "-c", f"fetch --api-key {HUSH} | sort"],
]
ORDINARY = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "meta-llama/Llama-3.1-8B-Instruct@main",
    "AutoModelForSequenceClassification",
    "s3://bucket/year=2024/part-00000-3b1f8c0e-5d2a-4c7e-9f10-6a2b4c8d0e1f.snappy.parquet",
    "/data/snapshots/0f3a9c1e77b24d5e8a6c0b1d2e3f4a5b0f3a9c1e/config.json",
    "S2A_MSIL2A_20230101T101411_N0509_R022_T32TQM",
    "https://example.org:8443/data/train.csv?page=2&format=csv",
    "alice@example.org",
    "abfss://container@account.dfs.invalid/rows",
    "Explain basic HTML, and the token IDs",
    "SELECT * FROM t JOIN u ON t.key = u.key1 WHERE a = 'X'",
    ["sh", "-c", "find . -print0 | awk '{a=$1}'"],
    {"key": "ID", "header": ["userId", "col1"], "a": "ACGTACGT", "p": "L2"},
    "2024-01-01T12:00:00+01:00",
    "SELECT key, count(*) FROM sales WHERE year = 2024 GROUP BY key",
    "The token was passed on, and the secret kept.",
    {"revision": "0f3a9c1e77b24d5e8a6c0b1d2e3f4a5b0f3a9c1e"},
    {"tokenizer": "gpt2", "max_tokens": 2048, "pad_token": "<pad>", "eos_token": "[SEP]"},
    {"key": "text", "sort_key": "user_id", "s3_key": "data/train-01.parquet", "author": "Ada"},
    {"password_file": "keys/db.txt", "use_auth": True, "token": None},
    {"headers": {"Accept": "application/json"}, "columns": ["token", "label"]},
    ["python", "-u", "prep.py", "--seq-len", "2048", "-p", "8"],
    ["sh", "-c", 'mkdir -p "$CASSTORE_OUT/x" && sort -k 2 -u texts/* > "$CASSTORE_OUT/x/all"'],
    ["sh", "-c", 'curl -H "X-Api-Key: $API_KEY" https://api.invalid'],
]


@pytest.mark.parametrize("value", CREDENTIALS, ids=range(len(CREDENTIALS)))
def test_a_credential_is_in_no_text_or_pickle_and_the_rest_reads_back(value):
    described = casstore.describe({"field": value})
    shown = described.text + repr(described) + pickle.dumps(described).decode("latin-1")
    assert "$hash" in described.text
    for secret in (
        "hush",
        TOKEN,
        "770077",
        "0f3a9c1e77",
        HUSH.encode().hex(),
        TOKEN.encode().hex(),
    ):
        assert secret not in shown
    assert casstore.describe(described.value) == described


@pytest.mark.parametrize("value", ORDINARY, ids=range(len(ORDINARY)))
def test_an_ordinary_value_stays_readable(value):
    assert casstore.describe({"field": value}).value == {"field": value}


def test_a_url_keeps_its_place_readable():
    text = casstore.describe(f"postgresql://etl:{HUSH}@db.invalid/sales?ssl=1").text
    assert render(text).startswith("postgresql://db.invalid/sales <hash ")


@pytest.mark.parametrize(
    "alphabet",
    [
        string.hexdigits[:16],
        string.ascii_letters,
        string.ascii_lowercase + string.digits,
        string.ascii_uppercase + "234567",
        string.ascii_letters + string.digits + "+/",
        string.ascii_letters + string.digits + "-_",
    ],
    ids=["hex", "letters", "base 36", "base 32", "base 64", "base 64 for URLs"],
)
def test_over_99_in_100_random_tokens_of_32_characters_are_known_without_a_name(alphabet):
    rng = random.Random(0)
    assert sum(is_credential("".join(rng.choices(alphabet, k=32))) for _ in range(2000)) > 1980


TEXTS = st.sampled_from([TOKEN, TOKEN[::-1], "password", "key", "-p", "a", "Bearer b", "\ud800"])
VALUES = st.recursive(
    TEXTS | st.integers(0, 1) | TEXTS.map(lambda text: text.encode(errors="replace")),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.sets(TEXTS, max_size=3)
        | st.dictionaries(TEXTS | st.integers(0, 1), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(VALUES, VALUES)
def test_concealing_keeps_descriptions_apart_and_their_text_canonical(one, other):
    described = casstore.describe(one)
    assert (described == casstore.describe(other)) == (one == other)
    assert concealed(described.text) == described.text
    assert casstore.describe(described.value) == described
