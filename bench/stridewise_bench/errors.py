"""The failure that the command line reports in a line, with no traceback."""


class BenchError(Exception):
    """A bad request, an unreadable file or a failed child process."""
