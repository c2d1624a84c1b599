"""The probe in a Python that trains nothing."""

import ast
import sys
from pathlib import Path

import pytest

import hvbench.probe
from tests.support.launch import run
from tests.support.monitored import monitor

SOURCES = sorted(Path(hvbench.probe.__file__).parent.rglob("*.py"))


def test_the_probe_needs_only_the_standard_library_of_python_3_8():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names, path


def test_the_users_own_sitecustomize_and_path_are_as_without_the_probe(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'mine'\nprint('customised')\n")
    program = "import sitecustomize, sys, threading; print(sitecustomize.MARK, sys.path, threading.active_count())"
    job = ["env", f"PYTHONPATH={tmp_path}", sys.executable, "-c", program]
    alone = run(*job).stdout

    watched = run("env", f"PYTHONPATH={tmp_path}", *monitor(tmp_path / "run"), *job[2:]).stdout

    assert alone.startswith("customised\nmine")
    assert watched == f"customised\n{alone}"  # The first is hvbench's own Python.


@pytest.mark.parametrize(("options", "is_loaded"), [([], True), (["--no-probe"], False)])
def test_the_probe_is_loaded_unless_it_is_refused(tmp_path, options, is_loaded):
    program = "import sys; print('_hvbench_probe' in sys.modules, 'hvbench' in sys.modules)"
    assert run(*monitor(tmp_path, *options), sys.executable, "-c", program).stdout == f"{is_loaded} False\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--end-on", "hung", "true"], "does not know hung"),
        (["--end-on", "hang", "--no-probe", "true"], "needs a command that runs with the probe"),
        (["--stall", "nan", "true"], "--stall"),
    ],
)
def test_options_that_cannot_work_are_refused_before_anything_starts(tmp_path, cli, options, words):
    assert words in cli.error("monitor", "--run-dir", tmp_path / "run", *options)
    assert not (tmp_path / "run").exists()


def test_a_warning_from_a_hooked_function_names_the_same_line(tmp_path):
    (tmp_path / "safetensors").mkdir()  # A stand-in that loads in no time, for a function that the probe wraps.
    library = "import warnings\ndef save_file():\n    warnings.warn('old', stacklevel=2)\n"
    (tmp_path / "safetensors/torch.py").write_text(library)
    (tmp_path / "safetensors/__init__.py").touch()
    program = "from safetensors.torch import save_file\nsave_file()\nprint(hasattr(save_file, '__wrapped__'))\n"
    (tmp_path / "job.py").write_text(program)

    watched = run(*monitor(tmp_path / "run"), sys.executable, tmp_path / "job.py")

    assert watched.stdout == "True\n"
    assert watched.stderr.startswith(f"{tmp_path}/job.py:2: UserWarning: old")


def test_a_collection_that_falls_due_during_a_look_at_the_stacks_deadlocks_nothing():
    program = """
import gc, threading
from hvbench.probe.thread_frames import stacks_beside

def look():
    return stacks_beside(0)

for allocations in range(1, 20):
    gc.collect()
    garbage = [threading.local()]
    garbage.append(garbage)
    del garbage
    gc.set_threshold(gc.get_count()[0] + allocations)
    look()
    gc.set_threshold(700)
print(gc.isenabled())
gc.disable()
look()
print(gc.isenabled())
"""
    assert run(sys.executable, "-c", program, timeout_s=60).stdout.split() == ["True", "False"]


def test_no_collection_runs_while_another_threads_stack_is_walked():
    """The other thread could then return, and the walk would go on in memory that has been freed."""
    program = """
import gc, sys, threading
from hvbench.probe.thread_frames import stack_of_thread

is_deep, may_return = threading.Event(), threading.Event()

def descend(depth):
    return descend(depth - 1) if depth else is_deep.set() or may_return.wait()

def let_it_return(stage, details):
    if threading.current_thread() is threading.main_thread():
        may_return.set()
        other.join()

sys.setrecursionlimit(10_000)
other = threading.Thread(target=descend, args=[5000], daemon=True)
other.start()
is_deep.wait()
gc.collect()
gc.callbacks.append(let_it_return)
print(len(stack_of_thread(other.ident)) > 5000)
"""
    assert run(sys.executable, "-c", program, timeout_s=120).stdout == "True\n"


def test_nothing_else_looks_at_the_stacks():
    package = Path(hvbench.__file__).parent
    callers = [path.name for path in package.rglob("*.py") if "_current_frames" in path.read_text()]
    assert callers == ["thread_frames.py"]
