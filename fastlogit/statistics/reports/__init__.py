"""What a fit says to a reader."""
