"""`ml` has the names in `estimators`, and imports them on first use.

Every worker of every run collects every test file, and importing those libraries would cost each of them seconds.
"""

import importlib


class _Estimators:
    def __getattr__(self, name):
        if name.startswith("_"):  # pytest looks for its marks on all that a test file holds.
            raise AttributeError(name)
        return getattr(importlib.import_module("tests.pod.server.estimators"), name)


ml = _Estimators()
