"""What pyproject.toml cannot say: find the packages, and install scenes/ inside them for `--recipe NAME`."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["splat_densify*"]), "splat_densify.scenes"],
    package_dir={"splat_densify": "splat_densify", "splat_densify.scenes": "scenes"},
)
