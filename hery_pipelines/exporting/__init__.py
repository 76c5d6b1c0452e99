"""Rows out of the database and into a format."""
