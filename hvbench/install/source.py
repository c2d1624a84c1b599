"""Horovod's source archive, and the changes that let it build against today's TensorFlow and compilers."""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from hvbench.errors import UserError
from hvbench.files import sha256_of

HOROVOD_VERSION = "0.28.1"
_SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"

# Holds only the XLA allreduce for GPUs, and includes XLA headers that no longer exist.
EMPTIED_FILE = "horovod/tensorflow/xla_mpi_ops.cc"

_STREAM_HEADER = '#include "tensorflow/compiler/xla/stream_executor/stream.h"'
_STREAM_VALUE = """#include "xla/stream_executor/stream.h"
GpuStreamHandle stream_executor::gpu::AsGpuStreamValue(stream_executor::Stream* stream) {
  return static_cast<GpuStreamHandle>(stream->platform_specific_handle().stream);
}"""
# The wheel is reused in other environments, so it must find their libraries and not those it was built beside.
_RELATIVE_RPATH = (
    "'-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON', '-DCMAKE_INSTALL_RPATH=' + os.environ['HVBENCH_RPATH'], "
    "'-DCMAKE_BUILD_TYPE=' + config"
)

# (file, old text, new text)
PATCHES = (
    # TensorFlow no longer exports this function.
    ("horovod/tensorflow/mpi_ops.cc", _STREAM_HEADER, _STREAM_VALUE),
    # Python 3.12 dropped distutils.
    ("horovod/runner/js_run.py", "distutils.spawn import find_executable", "shutil import which as find_executable"),
    ("setup.py", "'-DCMAKE_BUILD_TYPE=' + config", _RELATIVE_RPATH),
    # Debug symbols and a second, unused copy of Gloo would double the build time.
    ("setup.py", "else 'RelWithDebInfo'", "else 'Release'"),
    ("setup.py", "['--config', config]", "['--config', config, '--target', 'tensorflow']"),
)
# To learn these two facts, horovodrun imports TensorFlow at every launch: seconds, and a screen of start-up messages.
KNOWN_CONTROLLERS = """
def gloo_built(verbose=False):
    return True

def mpi_built(verbose=False):
    return {with_mpi}
"""
# From gcc 13 on, the standard headers no longer bring these in.
FORCED_INCLUDES = "-include cstdint -include stdexcept -include string"


def download(folder: Path) -> Path:
    """Fetch the archive through pip, so that the user's index, proxy and certificates apply."""
    archive = folder / f"horovod-{HOROVOD_VERSION}.tar.gz"
    if archive.exists():
        return archive
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        requirement = Path(scratch, "requirements.txt")
        requirement.write_text(f"horovod=={HOROVOD_VERSION} --hash=sha256:{_SHA256}\n")
        options = ["--quiet", "--no-deps", "--no-binary", "horovod", "--no-build-isolation", "--dest", scratch]
        result = subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, "-r", requirement], capture_output=True, text=True
        )
        if result.returncode != 0:
            raise UserError(
                f"pip could not download Horovod's source:\n{result.stderr.strip()[-1000:]}\n"
                f"On a host without a package index, copy {archive.name} into {folder} and run `hvbench setup` again."
            )
        Path(scratch, archive.name).replace(archive)
    return archive


def unpack_patched(archive: Path, folder: Path, with_mpi: bool) -> Path:
    if sha256_of(archive) != _SHA256:
        raise UserError(f"{archive} is not Horovod {HOROVOD_VERSION}'s source. Delete it and run `hvbench setup`.")
    with tarfile.open(archive) as tar:
        # The checksum vouches for the members; `filter=` would need Python 3.11.4.
        tar.extraction_filter = lambda member, path: member
        tar.extractall(folder)
    source = folder / f"horovod-{HOROVOD_VERSION}"
    (source / EMPTIED_FILE).write_text("")
    for name, old, new in PATCHES:
        text = (source / name).read_text(encoding="utf-8")
        assert old in text, f"{name} lacks {old!r}"
        (source / name).write_text(text.replace(old, new), encoding="utf-8")
    with (source / "horovod/common/util.py").open("a") as util:
        util.write(KNOWN_CONTROLLERS.format(with_mpi=with_mpi))
    return source
