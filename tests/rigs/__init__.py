"""Rigs that try to refute the guarantees in docs/reference/guarantees.md."""
