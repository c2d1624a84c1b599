"""Every module here has a list `CASES`. Those of `development` were in view while the report's rules were written.

`tagging` and `aerial` are the second and third set. Each was held out for one run, and then the rules were mended.
Any other module is held out. To add one, write only new files:

1. Scripts in a new folder beside `scripts`. They may import the modules in `scripts`, and must not import hvbench.
   Each calls `Pace.step_ended` after every step, and `Pace.print` at the end on rank 0.
2. A module here, whose cases each have a job, its healthy twin, and the cause, ranks and line that are at fault.
3. `python -m benchmarks.verdicts.programs FOLDER --part costs --only held-out` shows what each fault costs, and shows
   no verdict. A fault counts from 20%.
"""

import importlib
import pkgutil

from benchmarks.verdicts.programs.case import Case

DEVELOPMENT = "development"
HELD_OUT = "held-out"
_SET_OF_MODULE = {"development": DEVELOPMENT, "tagging": "second set", "aerial": "third set"}


def case_sets() -> dict[str, list[Case]]:
    sets: dict[str, list[Case]] = {name: [] for name in (*_SET_OF_MODULE.values(), HELD_OUT)}
    for module in pkgutil.iter_modules(__path__):
        cases = importlib.import_module(f"{__name__}.{module.name}").CASES
        sets[_SET_OF_MODULE.get(module.name, HELD_OUT)] += cases
    return sets
