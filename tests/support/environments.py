"""New Python environments that borrow packages from this one through links, so that nothing is unpacked again."""

import configparser
import importlib.metadata
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hvbench.install.toolchain import package_version

CHECKOUT = Path(__file__).parents[2]
SITE_PACKAGES = Path(sysconfig.get_path("purelib"))


def site_packages_of(prefix):
    return Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))


def declared_requirements(extra=None):
    """The requirements that setup.cfg lists for a plain install, or for one extra."""
    config = configparser.ConfigParser()
    config.read(CHECKOUT / "setup.cfg")
    lines = config["options.extras_require"][extra] if extra else config["options"]["install_requires"]
    return [Requirement(line) for line in lines.strip().splitlines()]


def _requirements_of(name, extras):
    for text in importlib.metadata.requires(name) or []:
        requirement = Requirement(text)
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield requirement


def _installed_packages_for(requirements):
    """The names of the packages here that the requirements need, directly or not."""
    waiting = list(requirements)
    names = set()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if package_version(name) and (name not in names or requirement.extras):
            names.add(name)
            waiting += _requirements_of(name, requirement.extras)
    return names


def lend_packages(prefix, requirements):
    """Links whole folders, so that their compiled bytecode is shared too."""
    entries = set()
    for name in _installed_packages_for(requirements):
        record = importlib.metadata.distribution(name).read_text("RECORD")
        entries.update(line.partition(",")[0].partition("/")[0] for line in record.splitlines())
    for entry in entries - {"..", "__pycache__"}:
        link = site_packages_of(prefix) / entry
        if not link.is_symlink():
            link.symlink_to(SITE_PACKAGES / entry)


def make_light_environment(prefix):
    """Makes an environment with the packages that a plain install brings, but without hvbench itself."""
    venv.create(prefix, symlinks=True)
    lend_packages(prefix, declared_requirements())
