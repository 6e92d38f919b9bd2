import pytest

from d3st_jax.families.pointer import reader


@pytest.fixture(scope="module", autouse=True)
def few_shapes():
    """Pads more than usual, so that less is compiled. Gives the usual sizes."""
    usual = reader.PASS_SIZES
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "PASS_SIZES", (usual[1], usual[-1]))
        patch.setattr(reader, "_SMALLEST_BANK", 384)
        yield usual
