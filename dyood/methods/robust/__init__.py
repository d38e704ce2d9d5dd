"""dyood's own method, and its default."""
