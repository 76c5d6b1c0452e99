"""Turns the names in a file into the ids of related records."""
