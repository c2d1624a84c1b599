from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["hvbench", "hvbench.*"]), "hvbench.presets", "hvbench.profiles"],
    package_dir={"hvbench": "hvbench", "hvbench.presets": "configs", "hvbench.profiles": "monitors"},
)
