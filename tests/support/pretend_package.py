"""Packages that come first on the path, as an upgrade would leave them."""


def pretend_installed(folder, name, version, files=None):
    """Returns the environment in which a new process finds it. `files` maps paths to their text."""
    files = {f"{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n"} | (files or {})
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return {"PYTHONPATH": str(folder)}


def pretend_torch(folder, version, cuda=None):
    files = {"torch/__init__.py": "", "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\n"}
    return pretend_installed(folder, "torch", version, files)
