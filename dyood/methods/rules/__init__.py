"""The untrained rules."""
