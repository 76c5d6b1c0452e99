"""Files, object storage, and collections that live on disk."""
