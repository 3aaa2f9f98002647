"""What a cached call depends on: its arguments, its code, and what its build has read."""
