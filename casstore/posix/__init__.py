"""What casstore needs of the operating system. Nothing here knows what a store is."""
