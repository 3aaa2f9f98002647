"""Edits a source file so that the next process runs the edit."""


def rewrite(path, content):
    """Python would not notice an edit of the same size within the same second."""
    path.write_bytes(content)
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
        compiled.unlink()
