"""Queries on the application's tables."""
