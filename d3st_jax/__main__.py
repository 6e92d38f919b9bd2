"""Makes `python -m d3st_jax` the same as `d3st`."""

import sys

from d3st_jax.cli.main import console

sys.exit(console())
