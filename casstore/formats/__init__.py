"""Codecs turn members into bytes and back. Only they import numpy, and only when it is needed."""
