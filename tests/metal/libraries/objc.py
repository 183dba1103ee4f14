"""A stand-in for the part of pyobjc-core 13.1 that the driver uses, and the bridge's rules for arguments."""

import functools
import operator
import threading

from tests.metal.host import Crash

__version__ = "13.1"

_pools = threading.local()


class autorelease_pool:
    def __enter__(self):
        _pools.depth = getattr(_pools, "depth", 0) + 1

    def __exit__(self, *exception):
        _pools.depth -= 1


class varlist:
    def __init__(self, memory):
        self._memory = memory

    def as_buffer(self, count):
        if count > self._memory.size:
            raise Crash("a view reaches past the end of its buffer")
        return memoryview(self._memory[:count])


class _Object:
    """An Objective-C object. Its public methods are selectors."""


def _selector(returns, *takes, autoreleases=False):
    """Declare a method's types in Objective-C's encoding, and convert its arguments as the bridge does."""

    def declare(method):
        @functools.wraps(method)
        def send(self, *arguments):
            if len(arguments) != len(takes):
                raise TypeError(f"Need {len(takes)} arguments, got {len(arguments)}")
            if autoreleases and not getattr(_pools, "depth", 0):
                raise Crash(f"{method.__name__} leaks outside an autorelease pool")
            return method(self, *map(_converted, takes, arguments))

        send.encoding = returns, takes
        return send

    return declare


def _converted(encoding, value):
    match encoding:
        case "Q":
            return operator.index(value)
        case "^v":
            return memoryview(value).tobytes()
        case "{MTLSize=QQQ}":
            width, height, depth = map(operator.index, value)
            return width, height, depth
        case "^@" if value is not None:
            raise ValueError("Output argument must be None or objc.NULL")
        case "@" if not isinstance(value, _Object | str | None):
            raise Crash(f"unrecognized selector sent to a proxy of {type(value).__name__}")
    return value
