"""A store is on one host's own disk, and has objects, a ref table, staging and leases."""
