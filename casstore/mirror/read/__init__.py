"""An open artifact of a mirror is mapped in place, or fetched as it is used."""
