"""One small pure rule per finding. Importing this package registers them all in `diagnosis.RULES`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
