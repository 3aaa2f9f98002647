"""This package reads a user's files and folders as one version, although they may be changing."""
