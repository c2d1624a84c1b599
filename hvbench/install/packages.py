"""The packages that only training needs. They are hvbench's extra `training`, and `hvbench setup` installs them."""

import importlib
import importlib.metadata
import subprocess
import sys

from packaging.requirements import Requirement

from hvbench.errors import UserError
from hvbench.install.frameworks import require_buildable_tensorflow
from hvbench.install.toolchain import has_tensorflow, package_version
from hvbench.terminal import say, shell_words


def training_requirements() -> list[Requirement]:
    """What the extra `training` adds to a plain install. An hvbench that was never installed has no such list."""
    if package_version("hvbench") is None:
        return []
    requirements = []
    for text in importlib.metadata.requires("hvbench") or []:
        requirement = Requirement(text)
        marker = requirement.marker
        if marker and marker.evaluate({"extra": "training"}) and not marker.evaluate({"extra": ""}):
            requirement.marker = None  # pip would skip a requirement whose marker names an extra.
            requirements.append(requirement)
    return requirements


def missing_requirements() -> list[str]:
    """The requirements of training that this environment does not meet, as pip takes them."""
    return [str(requirement) for requirement in training_requirements() if not _is_met(requirement)]


def _is_met(requirement: Requirement) -> bool:
    # The user's TensorFlow is never replaced, and never overwritten by one that has another package name.
    if requirement.name == "tensorflow":
        return has_tensorflow()
    version = package_version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def install_missing_requirements() -> list[str]:
    """Installs the unmet requirements of training into this environment with pip, and returns them."""
    if has_tensorflow():
        require_buildable_tensorflow()  # An environment that cannot train anyway is left as it is.
    missing = missing_requirements()
    if not missing:
        return []
    say(f"Installing what training needs into {sys.prefix}: {shell_words(*missing)}")
    # pip shows the progress, and the cause if it fails.
    result = subprocess.run([sys.executable, "-m", "pip", "install", *missing], stdout=sys.stdout)
    if result.returncode != 0:
        raise UserError(
            "pip could not install what training needs; the cause is above. Fix that, or install these packages "
            f"into {sys.prefix} in another way, and run `hvbench setup` again: {shell_words(*missing)}"
        )
    importlib.invalidate_caches()
    return missing
