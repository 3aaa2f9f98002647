"""Signals and interrupts during requests to a real server, with handlers that use it too."""

import os
import select
import signal

import pytest

from tests.kit import python, running
from tests.rigs.contents import members

pytestmark = pytest.mark.server

served = pytest.mark.parametrize("place", ["nginx", "s3"], indirect=True)

STORM = """
        import gc, random
        from tests.rigs.contents import members, read
        from tests.rigs.interrupts.storm import Storm
        from tests.support import leaks
        folder, url = pathlib.Path(sys.argv[1]), sys.argv[2]
        def storm(operation, save, signals):
            operation(-1)
            gc.freeze()  # the storm collects after every turn
            Storm(random.Random(0), folder, save, lambda: store.stage().close()).run(
                operation, signals
            )
            # A client keeps a few connections open for later requests.
            files = leaks.descriptors().values()
            assert sum(file.startswith("socket:") for file in files) <= 16
            assert not [file for file in files if "/staging" in file or "/downloads" in file]
"""


@served
def test_random_signals_and_interrupts_leave_downloads_whole(place, host, tmp_path):
    host(push_to=place.write).publish("a", members("large"))
    code = """
        store = casstore.Store(folder / "reader", mirrors=[url], durable=False)
        def download(*_):
            with store.get("a") as artifact:
                artifact.locate(artifact.manifest.members)
                assert read(artifact) == "large"
        storm(lambda turn: (store.gc(), download()), download, 40)
        print(store.verify().ok)
    """
    assert python(STORM + code, tmp_path, place.read) == "True"


def test_random_signals_and_interrupts_strand_no_build_lock_in_a_bucket(s3, tmp_path):
    code = """
        from casstore.mirror.backends import open_backend
        store, saved = casstore.Store(folder / "builder", push_to=url, durable=False), []
        def save():
            store.publish("checkpoint", {"n": len(saved)}, overwrite=True)
            saved.append(len(saved))
        def build(turn):
            assert not list(open_backend(url).list("claims")), "a build lock is stranded"
            store.get_or_build("built", turn, lambda: {"turn": turn})
        storm(build, save, 24)
        build(-2)
        other = casstore.Store(folder / "other", mirrors=[url])
        print(other.get("checkpoint")["n"] == saved[-1], casstore.Mirror(url).verify().ok)
    """
    assert python(STORM + code, tmp_path, s3.url) == "True True"


@served
def test_handler_reads_the_very_object_that_is_being_downloaded(
    place, host, start_proxy, tmp_path, request
):
    """The server holds back half of the object until the handler has read all of it."""
    host(push_to=place.write).publish("a", members("large"))
    over_s3 = place.read.startswith("s3:")
    proxy = request.getfixturevalue("s3_proxy") if over_s3 else start_proxy(place.read)
    code = """
        import signal
        from tests.rigs.contents import read
        store = casstore.Store(sys.argv[1], mirrors=[sys.argv[2]])
        signal.signal(signal.SIGUSR1, lambda *_: print(read(store.get("a")), flush=True))
        input()
        print(read(store.get("a")), store.verify().ok)
    """
    heard, sent = [], []

    def signal_once(exchange):
        if exchange.reply_bytes > 100_000 and not sent:
            sent.append(os.kill(reader.pid, signal.SIGUSR1))
            heard.append(reader.stdout.readline())

    proxy.mid_body = signal_once
    with running(code, tmp_path / "reader", place.read if over_s3 else proxy.url) as reader:
        print(file=reader.stdin, flush=True)
        assert reader.wait(120) == 0
        assert [*heard, reader.stdout.read()] == ["large\n", "large True\n"]


@served
def test_ctrl_c_at_each_call_in_the_clients_pool_and_replies_ends_the_look_up(
    place, host, tmp_path
):
    """The pool's lock is taken in Python code, and a reply's finaliser drops what it raises."""
    host(push_to=place.write).publish("a", members("small"))
    code = """
        import signal
        sys.unraisablehook = lambda _: None
        store = casstore.Store(sys.argv[1], mirrors=[sys.argv[2]], durable=False)
        places = set()
        def strike(frame, event, _):
            module = frame.f_globals.get("__name__")
            if module in ("threading", "queue", "urllib3.response") and event != "c_call":
                place = (frame.f_code, frame.f_lasti, frame.f_back.f_code)
                if event != "return" and place not in places:  # where Python runs a handler
                    places.add(place)
                    sys.setprofile(None)
                    signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        store.get("a")
        interrupts = 0
        while interrupts == len(places):
            try:
                sys.setprofile(strike)
                store.get("a")
                sys.setprofile(None)
                break
            except KeyboardInterrupt:
                interrupts += 1
        print(len(places) - interrupts, interrupts > 50, store.get("a")["label"])
    """
    assert python(code, tmp_path / "reader", place.read) == "0 True small"


@pytest.mark.parametrize(
    "place, call",
    [
        ("nginx", "store.pull(url)"),
        ("s3", "store.pull(url)"),
        ("nginx", "store.ingest('a', url + '/latest')"),
    ],
    indirect=["place"],
)
def test_handlers_timeout_is_not_taken_for_the_networks(
    place, call, host, start_proxy, tmp_path, request
):
    """The server holds back a reply for the handler, which may itself wait for the request."""
    host(push_to=place.write).publish("a", members("small"))
    over_s3 = place.read.startswith("s3:")
    proxy = request.getfixturevalue("s3_proxy") if over_s3 else start_proxy(place.read)
    code = f"""
        import signal
        store, url = casstore.Store(sys.argv[1]), sys.argv[2]
        def give_up(*_):
            print("handled", flush=True)
            raise TimeoutError("time is up")
        signal.signal(signal.SIGALRM, give_up)
        input()
        try:
            {call}
        except TimeoutError as error:
            print(repr(error))
    """
    sent = []

    def signal_once(exchange):
        if not sent:
            sent.append(os.kill(reader.pid, signal.SIGALRM))
            select.select([reader.stdout], [], [], 10)

    proxy.rule = signal_once
    with running(code, tmp_path / "reader", place.read if over_s3 else proxy.url) as reader:
        print(file=reader.stdin, flush=True)
        assert reader.wait(120) == 0
        assert reader.stdout.read() == "handled\nTimeoutError('time is up')\n"
