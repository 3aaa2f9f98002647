"""Many results in one artifact, so that a small one needs no file and no sync of its own."""
