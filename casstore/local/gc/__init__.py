"""Garbage collection runs beside readers and writers."""
