"""The fifth stage: makes the outcome and its files."""
