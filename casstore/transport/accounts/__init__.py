"""Where each cloud's requests go, and who signs them. Its own library finds the credentials."""
