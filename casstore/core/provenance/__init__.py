"""How an artifact was made and from what: recording that in a build, and following it later."""
