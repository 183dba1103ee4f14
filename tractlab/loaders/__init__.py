"""Model files in, checked and sorted graphs out."""

from tractlab.loaders.source import Source, read

__all__ = ["Source", "read"]
