"""The first stage: reads the file into batches of cells."""
