"""Generates a declaration from a live table, for `hery make`."""
