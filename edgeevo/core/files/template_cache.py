"""A cache of compiled templates, which saves an export or a report 0.3 s."""

import contextlib

from jinja2.bccache import Bucket, BytecodeCache, FileSystemBytecodeCache


class TemplateCache(BytecodeCache):
    """Jinja's cache in the temporary folder. A full or missing folder costs only the time."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            FileSystemBytecodeCache().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            FileSystemBytecodeCache().dump_bytecode(bucket)
