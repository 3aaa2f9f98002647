"""Refs are signed with OpenSSH's keys, in its format. This needs the extra `sign`."""
