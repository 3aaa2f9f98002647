"""Garbage collection, which runs beside readers and writers."""
