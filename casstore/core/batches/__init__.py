"""A batch is one artifact that holds the results of many of a map's items."""
