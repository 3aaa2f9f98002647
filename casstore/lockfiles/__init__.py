"""A lock file lists the versions that a run used, so that a later run gets the same."""
