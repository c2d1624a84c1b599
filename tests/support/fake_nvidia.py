import subprocess
from pathlib import Path


def build(folder, *flags):
    """The environment in which a new process finds the test library instead of a driver."""
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", folder / "libnvidia-ml.so.1"], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
