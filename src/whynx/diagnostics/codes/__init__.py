"""Stable codes, one module an area. Each has a page in `../pages`.

W01 feeds, W02 faults in a run, W03 faults in a model, W04 files, W05 sessions, W06 peers,
W07 data sets and repairs, W08 limits, W09 bugs in whynx.
"""

import importlib
import pkgutil

from whynx.diagnostics.record import Code


def all_codes() -> list[Code]:
    modules = (importlib.import_module(f"{__name__}.{item.name}") for item in pkgutil.iter_modules(__path__))
    found = {value for module in modules for value in vars(module).values() if isinstance(value, Code)}
    return sorted(found, key=str)
