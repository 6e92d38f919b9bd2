"""Maps `gin/` and `tasks/` into the package. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

# In a checkout, links make these folders part of the package, but an sdist drops links.
OUTSIDE = {"d3st_jax.gin": "gin", "d3st_jax.tasks": "tasks"}

packages = find_packages(include=["d3st_jax", "d3st_jax.*"], exclude=[f"{p}*" for p in OUTSIDE])
for package, folder in OUTSIDE.items():
    packages += [package, *(f"{package}.{inner}" for inner in find_packages(folder))]

setup(packages=packages, package_dir=OUTSIDE)
