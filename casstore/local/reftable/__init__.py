"""The ref table maps a store's refs to artifacts. It is LMDB, with our own journal and lock."""
