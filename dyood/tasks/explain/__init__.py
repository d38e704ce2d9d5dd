"""Why a model gave its answers."""
