"""Large objects are cut into chunks, so that only those that are needed have to travel."""
