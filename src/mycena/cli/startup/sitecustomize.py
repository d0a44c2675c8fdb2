"""Redirect `mindspore`, then step aside for the `sitecustomize` that this file hides.

Every Python started under `mycena run` executes this, however old, so it keeps to syntax that all
of them accept.
"""

import os
import sys

if sys.version_info >= (3, 11):  # noqa: UP036
    sys.meta_path.insert(0, __import__("_mycena_redirect").Redirect())

directory = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != directory]
sys.path_importer_cache.pop(directory, None)

# Python 2 clears a module's globals when the last reference goes, so hold one.
this_module = sys.modules.pop("sitecustomize")
# Where there is no other, `site` takes the ImportError to mean that there was none at all.
__import__("sitecustomize")
