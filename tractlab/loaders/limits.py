"""The largest model that is read. Each limit is far above real use, and is listed in docs/limits.md."""

MAX_FILE_BYTES = 2**31
MAX_NODES = 1_000_000
MAX_NESTING = 24
MAX_SPARSE_BYTES = 2**32
