"""The second stage: turns cells into validated values."""
