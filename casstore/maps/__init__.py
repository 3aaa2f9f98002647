"""`map`: many calls of one function, of which only the new ones are built."""
