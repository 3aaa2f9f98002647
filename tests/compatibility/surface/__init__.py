"""Records what the installed casstore offers, through its public API alone. It needs no pytest."""
