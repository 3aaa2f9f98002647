"""The version stands apart, so that any layer can read it without importing those above."""

__version__ = "0.3.0"

USER_AGENT = f"casstore/{__version__}"
