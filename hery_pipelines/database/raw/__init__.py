"""Reads, writes and deletes rows by their raw values, beneath the codecs, as undo and sync need."""
