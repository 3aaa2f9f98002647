"""What can be read from code without running it."""
