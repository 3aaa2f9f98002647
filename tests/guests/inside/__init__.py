"""The code that runs only in the guest."""
