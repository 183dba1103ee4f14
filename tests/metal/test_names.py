"""The stand-ins offer nothing that the real libraries lack, so a driver that runs on them uses only real names.

It reads the real packages where they are installed, as on a Mac, or in the folder that TRACTLAB_TEST_MAC_WHEELS names.
"""

import ast
import os
import re
import sys
from importlib import import_module
from importlib.metadata import distributions

import pytest

from tests.metal import standin

pytest.importorskip("tests.metal.host")

# PyObjC lists no method whose types it can read off the class at run time. These are in Apple's reference.
UNLISTED = {"setLanguageVersion:", "localizedDescription", "code"}


def real_file(package, pattern):
    path = [os.environ.get("TRACTLAB_TEST_MAC_WHEELS", ""), *sys.path]
    for found in distributions(name=package, path=path):
        return next(file for file in found.files if file.match(pattern)).locate().read_bytes()
    return pytest.skip(f"{package} is not installed, nor in TRACTLAB_TEST_MAC_WHEELS")


def fake(name):
    with standin.installed():
        return import_module(name)


def own_names(module):
    """What a stand-in defines for its callers."""
    for name, value in vars(module).items():
        if not name.startswith("_") and (isinstance(value, int) or getattr(value, "__module__", "") == module.__name__):
            yield name


def test_every_selector_has_the_types_in_pyobjcs_metadata():
    tree = ast.parse(real_file("pyobjc-framework-Metal", "Metal/_metadata.py"))
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "r")
    listed = {}
    for call in calls:
        listed.setdefault(call.args[1].value.decode(), []).append(call.args[2])
    classes = [value for value in vars(fake("Metal")).values() if isinstance(value, type)]
    methods = {n.replace("_", ":"): m for cls in classes for n, m in vars(cls).items() if hasattr(m, "encoding")}
    assert methods.keys() - listed.keys() == UNLISTED
    for selector in methods.keys() - UNLISTED:
        returns, takes = methods[selector].encoding
        facts = ast.literal_eval(listed[selector][-1])
        assert facts.get("retval", {"type": b"v"})["type"].decode() == returns, selector
        assert tuple(argument["type"].decode() for argument in facts.get("arguments", {}).values()) == takes, selector


def test_every_global_is_in_pyobjc():
    metadata, metal = real_file("pyobjc-framework-Metal", "Metal/_metadata.py").decode(), fake("Metal")
    for name in own_names(metal):
        value = getattr(metal, name)
        assert (f"${name}@{value}$" if isinstance(value, int) else f'"{name}"') in metadata
    core = real_file("pyobjc-core", "objc/__init__.py") + real_file("pyobjc-core", "objc/_objc.*.so")
    for name in (*own_names(fake("objc")), "as_buffer", "__version__"):
        assert name.encode() in core


def test_every_metalcompute_name_is_in_its_binary():
    binary, module = real_file("metalcompute", "metalcompute.*.so"), fake("metalcompute")
    for name in (*own_names(module), *module._DeviceInfo._fields, "kernel", "buffer", "function"):
        assert re.search(rb"\b%b\0" % name.encode(), binary), name
