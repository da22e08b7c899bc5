"""The entry point of the `edgeevo` program."""

import gc
import io
import sys


def main() -> int:
    """Set up the process, run the command in `sys.argv`, and return its exit status."""
    # Imports and numba make many objects and little garbage. At the default threshold, garbage
    # collection (including the one at exit) takes a fifth of a short command's time.
    gc.set_threshold(500_000)
    # Windows writes to files and pipes in a code page, which lacks most unit symbols.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    from edgeevo import cli

    status = cli.main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(main())
