"""The third stage: plans what to create, update and delete."""
