"""The error for input that the user can correct."""


class InputError(ValueError):
    """A table, option or saved run that dyood cannot use. The command line prints it without a traceback."""
