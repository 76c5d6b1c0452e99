"""Maps a resource's schema onto its tables."""
