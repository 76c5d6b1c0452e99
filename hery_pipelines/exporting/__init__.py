"""Exports rows from the database to files."""
