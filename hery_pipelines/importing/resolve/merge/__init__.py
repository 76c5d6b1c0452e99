"""Merges an edited export with what the application has changed since."""
