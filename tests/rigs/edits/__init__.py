"""A table of ordinary edits, and a way to try each on any caching library."""
