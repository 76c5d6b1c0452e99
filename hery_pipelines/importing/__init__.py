"""The five stages of an import, and what they share."""
