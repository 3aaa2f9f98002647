"""This package reads what a user types or saves: settings, description files, paths and URLs."""
