"""The tables and the exports as Dagster assets."""
