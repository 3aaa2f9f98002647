"""The rig that delivers signals, Ctrl-C, forks and the interpreter's exit in mid-call."""
