"""Pure functions over headers and cells."""
