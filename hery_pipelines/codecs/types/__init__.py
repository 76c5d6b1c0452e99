"""One module for each family of value types, and the words and signs that their cells may have."""
