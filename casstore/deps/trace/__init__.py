"""Watches a build: the code that it runs, and the files and variables that it reads."""
