"""One module for each group of scenarios. A new module is found by itself."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator

from ..figures import Figure
from ..rig import Rig

Scenario = Callable[[Rig], Iterator[Figure]]

_known: dict[str, Scenario] = {}


def scenario(function: Scenario) -> Scenario:
    """Registers a function as `group.name`. It gets a fresh rig, and yields figures."""
    _known[f"{function.__module__.rpartition('.')[2]}.{function.__name__}"] = function
    return function


def discover() -> dict[str, Scenario]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return _known
