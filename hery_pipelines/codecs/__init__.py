"""Converts values between cells, the schema and the database. Only this package and the dialects look at types."""
