"""The `edgeevo` program."""

import gc
import sys


def main() -> int:
    # Imports and numba make many objects and little garbage. Looking for it, and once more on the
    # way out, took a fifth of a short command's time.
    gc.set_threshold(100_000)
    from edgeevo import cli

    status = cli.main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(main())
