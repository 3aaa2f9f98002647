"""The table that maps a store's refs to artifacts: LMDB, with a journal and a lock of our own."""
