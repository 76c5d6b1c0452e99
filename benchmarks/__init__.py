"""Measures speed and memory. See docs/performance.md."""
