"""Mirrors behind the servers that users have: CDNs, proxies, logins, and ones that are unwell."""

import base64
import email.utils
import gzip
import logging
import os
import pickle
import time
from urllib.parse import urlsplit

import pytest
import urllib3

import casstore
from casstore.mirror.backends import retries
from casstore.transport import logins, patience, timeouts
from tests.support import servers
from tests.support.loopback import LoopbackServer
from tests.support.proxy import Fault, Reply

pytestmark = pytest.mark.server

DATA = os.urandom(1_500_000)
PAGE = b"<!DOCTYPE html>\n<html><body>Sign in</body></html>"
LOGIN = Reply(200, [("Content-Type", "text/html")], PAGE)


@pytest.fixture(params=[None, "packed"])
def served(request, host, nginx):
    if request.param:
        casstore.Mirror(nginx.folder).create(packed=True)
    host(push_to=nginx.folder).publish("a", {"v": DATA, "page": PAGE})
    return nginx


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(timeouts, "READ", 0.2)
    monkeypatch.setattr(patience, "OUTAGE", 0.5)
    monkeypatch.setattr(patience, "NOTICEABLE", 0.1)


def reads_back(store):
    artifact = store.get("a")
    file = artifact.stream("v")
    file.seek(1_000_000)
    assert file.read(1000) == DATA[1_000_000:1_001_000]
    return artifact["v"] == DATA and artifact["page"] == PAGE


def file_for(folder, exchange):
    return folder / exchange.path.partition("?")[0].lstrip("/")


def asked_range(exchange, size):
    first, _, last = exchange.headers.get("Range", "bytes=0-")[6:].partition("-")
    return int(first), min(size, int(last or size) + 1)


# Connections


def test_a_redirect_from_https_to_http_is_refused(host, served, tmp_path, monkeypatch, tls):
    (key, certificate), (port,) = tls, servers.free_ports(1)
    directives = f"""
        listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
        return 302 {served.url}$request_uri;
    """
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with servers.nginx(tmp_path, directives), pytest.raises(casstore.Unavailable, match="plain"):
        host(mirrors=[f"https://127.0.0.1:{port}"]).get("a")


def test_many_members_over_https_share_a_few_connections(host, tmp_path, monkeypatch, tls):
    (key, certificate), log = tls, tmp_path / "log"
    host(push_to=tmp_path / "m").publish("a", {f"m{n}": n for n in range(100)})
    (port,) = servers.free_ports(1)
    directives = f"""
        listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
        access_log {log} connections;
    """
    with servers.nginx(tmp_path / "m", directives):
        with pytest.raises(casstore.Unavailable, match="certificate verify failed"):
            host().pull(f"https://127.0.0.1:{port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert host().pull(f"https://127.0.0.1:{port}").objects >= 100
    requests = [line.split() for line in log.read_text().splitlines()]
    assert len(requests) > 100
    assert len({connection for connection, _ in requests}) <= 9
    assert {agent for _, agent in requests} == {f"casstore/{casstore.__version__}"}


def test_a_forked_child_opens_connections_of_its_own(host, served, start_proxy):
    proxy = start_proxy(served.url)
    artifact = host(mirrors=[proxy.url]).get("a")
    parents = {exchange.connection for exchange in proxy.log}
    proxy.reset_counts()
    if not (pid := os.fork()):
        os._exit(artifact["v"] == DATA)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1
    assert parents.isdisjoint(exchange.connection for exchange in proxy.log)


def test_the_proxy_variables_are_obeyed(host, served, start_proxy, monkeypatch):
    proxy = start_proxy(served.url)
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:p%40ss@"))
    assert reads_back(host(mirrors=[served.url]))
    assert {e.headers["Proxy-Authorization"] for e in proxy.log} == {basic("me:p@ss")}
    proxy.reset_counts()
    for exempt in ("127.0.0.1", "example.org, ::1/128,127.0.0.0/8"):
        monkeypatch.setenv("no_proxy", exempt)
        assert reads_back(host(mirrors=[served.url]))
        assert proxy.log == []
    monkeypatch.setenv("no_proxy", "127.0.1.0/24")
    assert reads_back(host(mirrors=[served.url])) and proxy.log


# Credentials


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


@pytest.fixture(params=["token", "netrc"])
def log_in(request, tmp_path, monkeypatch):
    """`log_in(secret)` sets our credentials, and returns the header that they make."""

    def log_in(secret, host="127.0.0.1"):
        if request.param == "token":
            monkeypatch.setenv("CASSTORE_HTTP_TOKENS", f"other.example=x, {host}={secret}")
            return f"Bearer {secret}"
        (tmp_path / "netrc").write_text(f"machine {host} login me password {secret}\n")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        return basic(f"me:{secret}")

    return log_in


def test_credentials_are_sent_and_reach_no_message_or_pickle(
    host, served, start_proxy, log_in, caplog
):
    caplog.set_level(logging.DEBUG)
    wanted = log_in("hush==")
    proxy = start_proxy(
        served.url, rule=lambda e: e.headers["Authorization"] != wanted and Reply(401)
    )
    store = host(mirrors=[proxy.url])
    assert reads_back(store)
    kept = pickle.dumps((store, store.get("a")))
    wrong = log_in("hush-expired")
    with pytest.raises(casstore.Unavailable, match=r"401.*netrc") as raised:
        store.get("a")
    for secret in ("hush", wanted, wrong):
        assert secret not in f"{kept} {raised.value} {caplog.text}"


@pytest.mark.parametrize("entry", ["127.0.0.1", "http://127.0.0.1"])
def test_credentials_go_in_the_clear_only_if_their_entry_says_so(
    host, served, start_proxy, log_in, monkeypatch, entry
):
    header, proxy = log_in("hush", entry), start_proxy(served.url)
    monkeypatch.setenv("http_proxy", proxy.url)
    assert reads_back(host(mirrors=[served.url]))
    assert {e.headers["Authorization"] for e in proxy.log} == {header if "//" in entry else None}


def test_another_hosts_credentials_need_https(log_in):
    header = log_in("hush", "mirror.invalid")
    for scheme, wanted in (("https", {"Authorization": header}), ("http", {})):
        url = urlsplit(f"{scheme}://mirror.invalid/m")
        assert logins.authorization(url, is_proxied=False) == wanted


def test_credentials_do_not_follow_a_redirect_to_another_server(host, served, start_proxy, log_in):
    wanted, other = log_in("hush"), start_proxy(served.url)

    def redirect(exchange):
        path = exchange.path
        target = other.url + path[6:] if path.startswith("/moved") else f"/moved{path}"
        return Reply(307, [("Location", target)])

    first = start_proxy(served.url, rule=redirect)
    assert reads_back(host(mirrors=[first.url]))
    assert {exchange.headers["Authorization"] for exchange in first.log} == {wanted}
    assert {exchange.headers["Authorization"] for exchange in other.log} == {None}


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hush/hush@127.0.0.1:1/m",
        "s3://KEY:/hush@hush@bucket/m",
        "simplecache::http://me:hush@127.0.0.1:1/m",
    ],
)
def test_a_url_with_a_password_is_refused_unquoted(host, url):
    with pytest.raises(casstore.InvalidInput) as raised:
        host(mirrors=[url])
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("url", ["http://127.0.0.1:1/a@b", "http://[::1]:1/a@b", "s3://b/a:b@c"])
def test_a_mirrors_path_may_hold_an_at_sign(url):
    assert casstore.Mirror(url).url == url


def test_a_malformed_token_is_not_quoted(host, nginx, monkeypatch):
    monkeypatch.setenv("CASSTORE_HTTP_TOKENS", "hush")
    with pytest.raises(casstore.InvalidInput, match="malformed") as raised:
        host(mirrors=[nginx.url]).get("a")
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("text", ["machine x hush\n", "default login me password hush\n"])
def test_a_netrc_that_has_nothing_for_the_mirror_does_no_harm(
    host, served, start_proxy, tmp_path, monkeypatch, caplog, text
):
    (tmp_path / "netrc").write_text(text)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    proxy = start_proxy(served.url)
    assert reads_back(host(mirrors=[proxy.url]))
    assert {exchange.headers["Authorization"] for exchange in proxy.log} == {None}
    assert ("malformed" in caplog.text, "hush" in caplog.text) == ("machine" in text, False)


# What stands for a missing file


@pytest.mark.parametrize("instead", [Reply(403), LOGIN], ids=["403", "front page"])
def test_a_server_that_withholds_missing_files_is_readable(host, served, start_proxy, instead):
    proxy = start_proxy(
        served.url, rule=lambda e: not file_for(served.folder, e).exists() and instead
    )
    store = host(mirrors=[proxy.url])
    assert reads_back(store)
    host(push_to=served.folder).publish("b", {"v": 1})
    assert store.get("b")["v"] == 1
    with pytest.raises(casstore.Miss):
        store.get("c")

    proxy.rule = lambda _: instead  # as when a session has expired
    with pytest.raises(casstore.Unavailable, match=r"403|login page"):
        store.get("a")


def test_a_forbidden_generation_is_not_taken_for_a_missing_one(host, served, start_proxy):
    store = host(mirrors=[(proxy := start_proxy(served.url)).url])
    assert reads_back(store)
    public = set(served.folder.rglob("*")) - {served.folder / "latest"}
    host(push_to=served.folder).publish("a", {"v": 2}, overwrite=True)
    private = set(served.folder.rglob("*")) - public
    proxy.rule = lambda exchange: file_for(served.folder, exchange) in private and Reply(403)
    with pytest.raises(casstore.Unavailable, match="403"):
        store.get("a")


def test_a_login_page_in_place_of_a_member_is_not_called_damage(host, served, start_proxy):
    artifact = host(mirrors=[(proxy := start_proxy(served.url)).url]).get("a")
    proxy.rule = lambda e: LOGIN if e.path == "/login" else Reply(302, [("Location", "/login")])
    for member in artifact:
        if member != "page":
            with pytest.raises(casstore.Unavailable, match="login page"):
                artifact[member]
    proxy.rule = None
    assert artifact["v"] == DATA


# Odd replies


def test_capped_ranges_are_continued(host, served, start_proxy):
    def cap(exchange):
        if (path := file_for(served.folder, exchange)).exists():
            data = path.read_bytes()
            start, stop = asked_range(exchange, len(data))
            stop = min(stop, start + max(200, len(data) // 7))
            sent = ("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
            return exchange.method == "GET" and Reply(206, [sent], data[start:stop])

    assert reads_back(host(mirrors=[start_proxy(served.url, rule=cap).url]))


@pytest.mark.parametrize("ranges", [False, True])
def test_replies_that_are_gzipped_unasked_are_unpacked(host, served, start_proxy, ranges):
    def compress(exchange):
        if (path := file_for(served.folder, exchange)).exists():
            data, headers = gzip.compress(path.read_bytes(), 1), [("Content-Encoding", "gzip")]
            if not ranges or "Range" not in exchange.headers:
                return Reply(200, headers, data)
            start, stop = asked_range(exchange, len(data))
            headers.append(("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}"))
            return Reply(206, headers, data[start:stop]) if start < stop else Reply(416)

    url = start_proxy(served.url, rule=compress).url
    assert reads_back(host(mirrors=[url]))
    assert casstore.Mirror(url).verify().ok


def test_a_compression_that_cannot_be_undone_is_not_called_damage(
    host, nginx, start_proxy, monkeypatch
):
    monkeypatch.setattr(urllib3.BaseHTTPResponse, "CONTENT_DECODERS", ["gzip"])
    proxy = start_proxy(nginx.url, rule=lambda _: Reply(200, [("Content-Encoding", "br")], b"x"))
    with pytest.raises(casstore.Unavailable, match="compresses its replies"):
        host(mirrors=[proxy.url]).get("a")


def test_replies_that_are_always_cut_early_get_through(host, served, start_proxy):
    proxy = start_proxy(served.url)
    proxy.cut_at = 50_000
    assert reads_back(host(mirrors=[proxy.url]))
    assert proxy.bytes_down < 1.5 * len(DATA)


class Unwell(LoopbackServer):
    """This server sends its first bytes at once, and the rest one by one, or never."""

    def __init__(self, first, drips):
        super().__init__()
        self.url, self.requests = f"http://127.0.0.1:{self.port}", 0
        self._first, self._drips = first, drips

    def respond(self, handler):
        self.requests += 1
        handler.wfile.write(self._first)
        while self._drips:
            handler.wfile.write(b"x")
            time.sleep(0.02)
        handler.rfile.read()


HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n"


@pytest.mark.parametrize(
    ("first", "drips", "cause"),
    [
        (b"", False, "did not answer"),
        (HEAD, False, "did not answer"),
        (HEAD, True, "bytes in"),
    ],
    ids=["silent", "stalls", "drips its body"],
)
def test_a_reply_that_never_ends_is_given_up(host, impatient, first, drips, cause):
    with Unwell(first, drips) as server, pytest.raises(casstore.Unavailable, match=cause):
        host(mirrors=[server.url]).get("a")


def test_a_silent_mirror_is_waited_for_once_if_builds_go_on_without_it(
    host, impatient, monkeypatch
):
    monkeypatch.setattr(retries, "_left_alone", {})
    with Unwell(b"", False) as server:
        for n in range(3):
            store = host(mirrors=[server.url], if_unavailable="build")
            assert store.get_or_build("a", n, lambda n=n: {"v": n})["v"] == n
            assert store.cached(double)(n) == 2 * n
        assert server.requests == 2
        with pytest.raises(casstore.Unavailable, match="did not answer"):
            host(mirrors=[server.url]).get("a")
        assert server.requests == 4


def double(n):
    return 2 * n


# Waiting


@pytest.fixture
def clock(monkeypatch, replace_sleep):
    """Pauses take no time here, and are added to the clock instead."""
    slept, real = [], time.monotonic
    replace_sleep(slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(slept))
    return lambda: sum(slept)


@pytest.mark.parametrize("told", ["40", "date", None])
def test_a_server_that_says_slow_down_is_waited_for(host, served, start_proxy, clock, told):
    date = email.utils.formatdate(time.time() + 50, usegmt=True)
    busy = Reply(429, [("Retry-After", date if told == "date" else told)] if told else [])
    proxy = start_proxy(served.url, rule=lambda _: clock() < 40 and busy)
    assert reads_back(host(mirrors=[proxy.url]))
    assert [exchange.status for exchange in proxy.log].count(429) <= (1 if told else 40)


def test_a_wait_beyond_the_limit_is_refused_at_once(host, nginx, start_proxy, clock):
    proxy = start_proxy(nginx.url, rule=lambda _: Reply(503, [("Retry-After", "3600")]))
    with pytest.raises(casstore.Unavailable, match=r"slow down.*120 s"):
        host(mirrors=[proxy.url]).get("a")
    assert clock() == 0


@pytest.mark.parametrize("fault", [Fault.RESET, Fault.ERROR_503])
def test_a_short_outage_in_mid_transfer_is_outlasted(host, served, start_proxy, clock, fault):
    proxy = start_proxy(served.url)
    artifact = host(mirrors=[proxy.url]).get("a")
    proxy.rule = lambda _: clock() < 15 and fault
    assert artifact["v"] == DATA
    proxy.rule = lambda _: fault
    with pytest.raises(casstore.Unavailable, match="in a row"):
        artifact["page"]
    assert clock() < 15 + 2 * patience.OUTAGE


def test_s3_slow_down_is_waited_out(host, s3, s3_proxy, clock):
    slow_down = Reply(503, [], b"<Error><Code>SlowDown</Code></Error>")
    s3_proxy.rule = lambda exchange: exchange.method == "PUT" and clock() < 60 and slow_down
    host(push_to=s3.url).publish("a", {"v": DATA, "page": PAGE})
    s3_proxy.cut_at = 50_000
    assert reads_back(host(mirrors=[s3.url]))
