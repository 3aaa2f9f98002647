"""Tests on a real kernel, in an emulated guest: NFS, power cuts and reflinks."""
