"""``robust`` at exact times."""
