"""The `hery_*` tables, which record every import and its batches, and the locks between imports."""
