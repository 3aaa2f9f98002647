"""Hears Python's audit events. Their stacks say who caused what the tap is about to report.

Where there is no tap, they stand in for it, as far as Python's own calls go.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from glob import escape
from types import FrameType
from typing import Any

from ...errors import is_handlers
from ...model.file import File
from ...model.secret import Secret
from .. import unseen
from ..kinds import Answers
from ..kinds.files import Fetched, FileContent, Fresh, Glob, Link, Listing, Local, Names, Remainder
from ..kinds.refs import OfAStore
from ..known import is_incidental
from ..patterns import base_of, matches_of
from ..world import activities, tap
from ..world.activity import everything_in, tidy
from ..world.network import remote_of
from ..world.tap import Kind, Mark
from . import clients
from .callers import SENDING, WRITING, Role, mark_for, roles_in
from .trace import Trace, listeners, open_traces

_CHANGING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_READING = ("open", "os.listdir", "os.scandir")
_MAKING = ("makedirs", "mkdir")
_IS_HOOKED: list[bool] = []


def start() -> None:
    if not _IS_HOOKED:  # an audit hook cannot be removed
        sys.addaudithook(_audit)
        _IS_HOOKED.append(True)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    """This runs inside the build's own calls, so a fault here costs a hit and never the call."""
    if open_traces and event in _EVENTS and not (event in _READING and tap.is_muted()):
        frame = sys._getframe(0).f_back
        for trace in listeners():
            try:
                _EVENTS[event](trace, frame, *args)
            except Exception as error:
                if is_handlers(error):
                    raise
                trace.fault = f"{type(error).__name__} at {event}"


# Files


def on_path(
    trace: Trace, roles: int, kind: Kind, path: Any, bystanders: int = Role.BYSTANDER
) -> None:
    if type(path) is not str:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        if isinstance(path, Secret):
            trace.unseen.add(unseen.hidden("it uses a Secret as a path"))
            roles |= Role.BYSTANDER
        path = os.fsdecode(path)
    mark, activity = mark_for(roles, bystanders), trace.activity
    if mark is not Mark.BYSTANDER and (trace.code.holders or trace.code.imported):
        trace.hold(everything_in(tidy(path)) if kind is Kind.LIST else tidy(path))
    if not activity.is_tapped:
        if path and "\0" not in path and not tap.is_muted():
            with suppress(FileNotFoundError):  # the working folder was deleted
                tap.muted(activity.note)(kind, path, mark)
        return
    if tap.mark(mark):
        activities.drain()
        tap.mark(mark)


def _on_open(trace: Trace, frame: FrameType, path: Any, _: object, flags: int) -> None:
    roles = roles_in(frame, trace.project)
    if not flags & _CHANGING:
        return on_path(trace, roles, Kind.READ, path)
    is_new = flags & (os.O_TRUNC | os.O_EXCL)
    kind = Kind.CREATE if is_new else Kind.APPEND if flags & os.O_APPEND else Kind.UPDATE
    on_path(trace, roles, kind, path, WRITING)
    if flags & os.O_EXCL:
        _on_asking(trace, frame, path)
    if flags & os.O_RDWR and not is_new and not trace.activity.is_tapped:
        on_path(trace, roles, Kind.HANDLE, path, WRITING)


def _on_asking(trace: Trace, frame: FrameType, path: Any, *_: object) -> None:
    """The build would have done something else if this path had been there."""
    if isinstance(path, str | bytes | os.PathLike) and not tap.is_muted():
        trace.activity.asked.add(tidy(os.fsdecode(path)))


def _on_mkdir(trace: Trace, frame: FrameType, path: Any, *more: Any) -> None:
    _on_change(Kind.MKDIR, 2)(trace, frame, path, *more)
    is_a_parent = frame.f_back and frame.f_back.f_code is frame.f_code  # as `makedirs` recurses
    if not (is_a_parent or (frame.f_code.co_name in _MAKING and frame.f_locals.get("exist_ok"))):
        _on_asking(trace, frame, path)


def _on_change(kind: Kind, folders_at: int) -> Callable[..., None]:
    def note(trace: Trace, frame: FrameType, *args: Any) -> None:
        if trace.activity.is_tapped or args[folders_at:] in ((), (-1,), (None,)):
            on_path(trace, roles_in(frame, trace.project), kind, args[0], WRITING)

    return note


def _on_move(trace: Trace, frame: FrameType, source: Any, target: Any, *_: object) -> None:
    roles = roles_in(frame, trace.project)
    on_path(trace, roles, Kind.MOVE_FROM, source, WRITING)
    on_path(trace, roles, Kind.MOVE_TO, target, WRITING)


def _on_list(trace: Trace, frame: FrameType, path: Any) -> None:
    roles = roles_in(frame, trace.project)
    bystanders = Role.BYSTANDER if trace.has_odd_patterns else Role.BYSTANDER | Role.GLOB
    on_path(trace, roles, Kind.LIST, "." if path is None else path, bystanders)


def _on_pattern(
    trace: Trace, frame: FrameType, folder: Any, pattern: str, *, has_hidden: bool
) -> None:
    """A pattern says more than the listings by which it is matched, unless it has odd options."""
    options = frame.f_locals
    if any(options.get(each) for each in ("include_hidden", "recurse_symlinks", "dir_fd")) or (
        options.get("case_sensitive") is False
    ):
        trace.has_odd_patterns = True
    elif not roles_in(frame, trace.project) & Role.BYSTANDER and not tap.is_muted():
        activities.drain()
        whole = os.path.join(escape(os.fsdecode(folder or "")), pattern)
        if not whole.startswith("/") and os.getcwd() != trace.cwd:
            whole = os.path.join(escape(os.getcwd()), whole)
            trace.activity.uses_cwd = True
        trace.activity.note_pattern(trace.hold(tidy(whole)), has_hidden=has_hidden)


def _on_glob(
    trace: Trace, frame: FrameType, pattern: Any, recursive: bool, root: Any, _: object
) -> None:
    text = os.fsdecode(pattern) if recursive else os.fsdecode(pattern).replace("**", "*")
    _on_pattern(trace, frame, root, text, has_hidden=False)


def _on_path_glob(deep: str) -> Callable[..., None]:
    return lambda trace, frame, folder, pattern: _on_pattern(
        trace, frame, folder, os.path.join(deep, str(pattern)), has_hidden=True
    )


def _on_input(trace: Trace, _: object, file: File) -> None:
    """casstore is about to hash or store a file, and may know its hash without opening it."""
    if not tap.is_muted():
        tap.muted(note_input)(trace, file)


def note_input(trace: Trace, file: File, now: Answers | None = None) -> None:
    if not file.url:
        trace.activity.uses_cwd = True  # a `File` has lost its own spelling
        activities.drain()
        if not os.path.isdir(path := str(file)):
            trace.activity.note(Kind.READ, trace.hold(path), Mark.PROJECT)
        else:
            whole = Remainder.of_file(file) if file.exclude else Listing(everything_in(path, "**"))
            note_local(trace, whole, now)
    elif remote := remote_of(file):
        trace.activity.traffic.on_given(remote, remote.endpoint)
    else:
        trace.unseen.add(unseen.NETWORK)


def note_local(trace: Trace, it: Local, now: Answers | None, answer: str | None = None) -> None:
    """Note a fact with its answer of this moment, since the build may go on to change that.

    What the build has written by now is no input. So a folder with any of that is noted as if the
    build had gone through it itself. With no `now`, the answers are those at the end.
    """
    activity = trace.activity
    trace.hold(it.subject)
    if type(it) in (Fetched, Fresh):
        trace.questions[it] = answer
    elif isinstance(it, Names) and activity.has_a_hand_in(base := base_of(it.subject) or "."):
        if it.subject == everything_in(base) and it.matches_hidden:
            activity.note(Kind.LIST, base, Mark.PROJECT)
        else:
            activity.note_pattern(it.subject, has_hidden=it.matches_hidden)
        for path in matches_of(it.subject, it.matches_hidden) if isinstance(it, Glob) else ():
            if os.path.isfile(path):
                note_local(trace, FileContent(path), now)
    else:
        if type(it) is not Link:
            it = replace(it, subject=trace.hold(activity.reached(it.subject)))
        if not (trace.questions.get(it) or activity.has_decided(it.subject)):
            trace.questions[it] = answer or (now[it.question] if now else None)


# Refs, programs and the rest


def _on_refs(
    trace: Trace, _: object, root: str, is_default: bool, question: str, answer: Callable[[], str]
) -> None:
    if tap.is_muted():
        return
    if asked := OfAStore.asked(question, is_own=root == trace.root, is_default=is_default):
        if asked not in trace.questions:
            trace.questions[asked] = tap.muted(answer)()
        trace.hold(asked.subject)
    else:
        trace.unseen.add(unseen.REFS)


def _on_publish(trace: Trace, frame: FrameType, name: str) -> None:
    if not tap.is_muted():
        trace.unseen.add(unseen.changes(f"it publishes or removes the ref {name}"))


def _on_program(trace: Trace, frame: FrameType, program: Any, words: Any, *_: object) -> None:
    activity, words = (
        trace.activity,
        [words] if isinstance(words, str | bytes | os.PathLike) else words,
    )
    name = os.path.basename(os.fsdecode(program))
    activities.drain()
    if roles_in(frame, trace.project) & SENDING:
        activity.bystanders.add(name)
    elif activity.is_tapped:
        activity.bystanders.discard(name)
        activity.commands.append(" ".join(map(os.fsdecode, words)))
    else:
        trace.unseen.add(unseen.native(f"it runs {name}, and programs cannot be watched here"))


def _on_fork(trace: Trace, frame: FrameType) -> None:
    if not tap.is_muted():
        trace.has_forked = trace.activity.has_workers = True


def _on_connect(trace: Trace, frame: FrameType, connection: Any, address: Any) -> None:
    if roles_in(frame, trace.project) & SENDING:
        trace.activity.traffic.claim(connection)
        return
    trace.hold(unseen.NETWORK)
    if not trace.activity.is_tapped and connection.type == 1:  # a stream
        peer = str(address[1]) if isinstance(address, tuple) else os.fsdecode(address)
        trace.activity.traffic.on_socket(os.fstat(connection.fileno()).st_ino, peer)


def _on_putenv(trace: Trace, frame: FrameType, name: Any, *_: object) -> None:
    is_ours = not roles_in(frame, trace.project) and not trace.code.is_importing()
    if is_ours and not is_incidental(name := os.fsdecode(name)):
        trace.set_variables.add(name)


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.mkdir": _on_mkdir,
    "shutil.rmtree": _on_asking,
    "os.remove": _on_change(Kind.REMOVE, 1),
    "os.rmdir": _on_change(Kind.REMOVE, 1),
    "os.truncate": _on_change(Kind.UPDATE, 2),
    "os.rename": _on_move,
    "os.listdir": _on_list,
    "os.scandir": _on_list,
    "glob.glob/2": _on_glob,
    "pathlib.Path.glob": _on_path_glob(""),
    "pathlib.Path.rglob": _on_path_glob("**"),
    "subprocess.Popen": _on_program,
    "os.posix_spawn": _on_program,
    "os.system": lambda trace, frame, command: _on_program(trace, frame, "sh", command),
    "os.fork": _on_fork,
    "os.putenv": _on_putenv,
    "os.unsetenv": _on_putenv,
    "socket.connect": _on_connect,
    "http.client.send": clients.on_send,
    "pickle.find_class": lambda trace, _, module, name: tap.muted(trace.on_class)(module, name),
    "casstore.read": _on_input,
    "casstore.refs": _on_refs,
    "casstore.publish": _on_publish,
}
