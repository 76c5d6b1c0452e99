"""The fourth stage: writes the planned batches."""
