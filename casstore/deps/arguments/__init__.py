"""Arguments, globals and closed-over values as text for a key."""
