"""Submits, runs, cancels, resumes and prunes imports."""
