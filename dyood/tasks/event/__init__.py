"""Predicting each link from all that came strictly before it."""
