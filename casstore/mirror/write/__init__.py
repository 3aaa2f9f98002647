"""Objects are sent to a mirror, and then one commit moves its refs."""
