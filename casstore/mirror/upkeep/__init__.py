"""What keeps a mirror small and whole: expiry, prune, repacking, upgrade and repair."""
