"""casstore beside its peers: `make bench`. docs/internals/benchmarks.md has the method."""
