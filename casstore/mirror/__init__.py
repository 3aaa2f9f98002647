"""A mirror holds objects and an immutable index, in a shared folder, behind HTTP or in a bucket."""
