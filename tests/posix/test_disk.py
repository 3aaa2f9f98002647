import fcntl
import os
import sys

from casstore.posix import disk


def test_on_macos_each_file_goes_to_the_drive_before_one_flush_of_its_cache(tmp_path, monkeypatch):
    calls, folder = [], os.open(tmp_path, os.O_RDONLY)
    paths = [tmp_path / str(number) for number in range(100)]
    for path in paths:
        path.touch()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(disk, "_LINUX", False)
        patch.setattr(fcntl, "F_FULLFSYNC", "flush", raising=False)
        patch.setattr(fcntl, "fcntl", lambda fd, command: calls.append(command))
        patch.setattr(os, "fsync", lambda fd: calls.append(os.fstat(fd).st_ino))
        disk.sync_paths([path.name for path in paths], folder)
    os.close(folder)
    assert calls == [*(path.stat().st_ino for path in paths), "flush"]
