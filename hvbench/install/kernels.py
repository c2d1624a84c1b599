"""Compile hvbench's CPU kernels, and find the build that suits this CPU."""

import hashlib
import importlib.metadata
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hvbench.errors import UserError
from hvbench.files import replacing
from hvbench.host.hardware import cpu_flags
from hvbench.install.frameworks import package_folder
from hvbench.install.toolchain import require_compiler, tensorflow_version
from hvbench.terminal import say

_SOURCES = Path(__file__).parents[1] / "kernels" / "cpu"
# The CPU features that each build needs, best first. All are built, because a cluster's nodes share one environment.
_X86_BUILDS = {"avx512": ("avx512f", "avx512bw", "avx512dq", "avx512vl", "fma"), "avx2": ("avx2", "fma")}
BUILDS = _X86_BUILDS if platform.machine() == "x86_64" else {"generic": ()}
# No -ffast-math: NaN must stay NaN. The last three are those that TensorFlow was compiled with.
_FLAGS = """-O3 -shared -fPIC -fvisibility=hidden -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=fast
    -DNDEBUG -w -std=c++17 -D_GLIBCXX_USE_CXX11_ABI=1 -DEIGEN_MAX_ALIGN_BYTES=64"""


def library_path(build: str) -> Path:
    """Where a build of the kernels lies: beside Horovod, under a name made of all that it depends on."""
    sources = [path.read_bytes() for path in sorted(_SOURCES.iterdir())]
    digest = hashlib.sha256(repr((sources, _FLAGS, tensorflow_version())).encode()).hexdigest()[:8]
    return Path(str(importlib.metadata.distribution("horovod").locate_file(f"hvbench-kernels/{build}-{digest}.so")))


def build_for_this_cpu() -> str:
    """The name of the best build that this CPU can run. It is an error if that build is not compiled."""
    runnable = [name for name, features in BUILDS.items() if cpu_flags().issuperset(features)]
    if not runnable:
        raise UserError("This CPU lacks AVX2, so training on it uses TensorFlow's slower ops.")
    best = runnable[0]
    if not library_path(best).exists():
        raise UserError("hvbench's CPU kernels are not compiled, so training on CPUs is slower. Run: hvbench setup")
    return best


def install_kernels(rebuild: bool) -> None:
    missing = [build for build in BUILDS if rebuild or not library_path(build).exists()]
    if missing:
        say(f"Compiling the CPU kernels ({', '.join(missing)}). This takes about a minute, once.")
        with ThreadPoolExecutor() as compilers:
            list(compilers.map(_compile, missing))


def _compile(build: str) -> None:
    tensorflow = package_folder("tensorflow")
    library = library_path(build)
    features = [f"-m{feature}" for feature in BUILDS[build]]
    if build == "avx512":
        features.append("-mprefer-vector-width=512")
    with_tensorflow = [f"-I{tensorflow / 'include'}", f"-L{tensorflow}", "-l:libtensorflow_framework.so.2"]
    library.parent.mkdir(exist_ok=True)
    with replacing(library) as partial:
        # As one unit, so that TensorFlow's headers are read once.
        sources = ["-include", str(_SOURCES / "sparse_ops.cc"), str(_SOURCES / "ops.cc")]
        arguments = [*_FLAGS.split(), *features, *sources, *with_tensorflow, "-o", str(partial)]
        result = subprocess.run([require_compiler(), *arguments], capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            errors = [line[:300] for line in result.stderr.splitlines() if "error" in line]
            raise UserError("\n".join(["The CPU kernels did not compile, so training on CPUs is slower.", *errors[:3]]))
    for outdated in set(library.parent.glob(f"{build}-*.so")) - {library}:
        outdated.unlink()
