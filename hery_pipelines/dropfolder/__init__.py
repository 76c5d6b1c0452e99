"""Turns the files that are dropped in a folder or a bucket into imports."""
