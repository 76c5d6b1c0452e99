"""Plans the children of a resource's records."""
