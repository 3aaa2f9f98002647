"""The messages between a test and the guest's agent, each of which is one line on a serial port."""

import base64
import pickle
from typing import NamedTuple

REPORT, RETURN, RAISE, EXIT = "report", "return", "raise", "exit"


class Reply(NamedTuple):
    kind: str
    value: object = None


def encode(process, message):
    """Return the line that carries a message to or from the process with this number."""
    return b"%d %s\n" % (process, base64.b64encode(pickle.dumps(message)))


def process_of(line):
    return int(line.partition(b" ")[0])


def decode(line):
    return pickle.loads(base64.b64decode(line.partition(b" ")[2]))
