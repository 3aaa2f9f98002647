"""The connections to web servers and buckets, for mirrors and for remote files alike."""
