"""Runs the model's own code on the planned rows, for a resource that is written through the ORM."""
