import subprocess
from pathlib import Path


def build(folder, *flags, source="fake_nvidia.c"):
    """The environment in which a new process finds the test library instead of a driver."""
    path = Path(__file__).with_name(source)
    subprocess.run(["cc", "-shared", "-fPIC", *flags, path, "-o", folder / "libnvidia-ml.so.1"], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
