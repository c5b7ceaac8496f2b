"""Data that are never in memory at once. Each is a sequence of batches that can be read again and again."""
