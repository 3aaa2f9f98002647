"""Every feature shares this package, which describes, finds, reads and publishes artifacts."""
