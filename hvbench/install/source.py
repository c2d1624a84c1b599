"""Horovod's source archive, and the patches that make it build and train with today's frameworks."""

import hashlib
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from hvbench.errors import UserError
from hvbench.files import sha256_of

HOROVOD_VERSION = "0.28.1"
PATCH_FOLDER = Path(__file__).parent / "patches"
_SHA256 = "92a43f5a94c43907a56805bad15f19700c62ffc83b7ca483f9e104e229f67ef0"


def patch_files() -> list[Path]:
    """The patches in the order in which they are applied. Each is against the tree as those before it leave it."""
    return sorted(PATCH_FOLDER.glob("*.patch"))


def short_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def patches_digest() -> str:
    return short_digest([_diff_of(path) for path in patch_files()])


def compiled_patches_digest() -> str:
    """A digest of the patches that change more than Python files, so that the others need no compiling."""
    compiled = []
    for diff in map(_diff_of, patch_files()):
        changed_files = re.findall(r"^\+\+\+ (\S+)", diff, re.MULTILINE)
        if not all(name.endswith(".py") for name in changed_files):
            compiled.append(diff)
    return short_digest(compiled)


def _diff_of(patch_file: Path) -> str:
    """The diff in a patch file, without the reason that the file starts with."""
    text = patch_file.read_text(encoding="utf-8")
    return text[text.index("\n--- ") :]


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


def unpack_patched(archive: Path, folder: Path) -> Path:
    """Unpacks the archive into `folder`, applies the patches, and returns the root of the source tree."""
    import patch_ng  # Here, because `doctor` uses this module before `setup` has installed patch_ng.

    if sha256_of(archive) != _SHA256:
        raise UserError(f"{archive} is not Horovod {HOROVOD_VERSION}'s source. Delete it and run `hvbench setup`.")
    with tarfile.open(archive) as tar:
        # The checksum vouches for the members; `filter=` would need Python 3.11.4.
        tar.extraction_filter = lambda member, path: member
        tar.extractall(folder)
    tree = folder / f"horovod-{HOROVOD_VERSION}"
    for path in patch_files():
        patch = patch_ng.fromfile(str(path))
        if not patch or not patch.apply(root=str(tree)):
            raise UserError(f"{path} does not apply to Horovod {HOROVOD_VERSION}. Install hvbench again.")
    return tree
