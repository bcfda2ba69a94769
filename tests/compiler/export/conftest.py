from types import SimpleNamespace

import numpy as np
import pytest

import opc
from support import normal
from support.exported import build


@pytest.fixture(scope="session")
def glu(tmp_path_factory):
    """Strided GLU backward along axis 0, with inputs of shape (2, 4, 6) and NumPy's result."""
    grad, x = normal(1, 4, 6), normal(2, 4, 6)
    gate = 1 / (1 + np.exp(-x[1:]))
    expected = np.concatenate([grad * gate, grad * gate * x[:1] * (1 - gate)])
    data = tmp_path_factory.mktemp("data") / "glu.bin"
    data.write_bytes(b"".join(array.tobytes() for array in (grad, x, expected)))

    def build_into(out, **options):
        specs = "f32[n,a,b]:strided", "f32[2*n,a,b]:strided"
        return build(
            opc.nn.glu_backward, *specs, name="glu", out=out, static={"axis": 0}, **options
        )

    return SimpleNamespace(grad=grad, x=x, expected=expected, data=data, build=build_into)


@pytest.fixture(scope="session")
def libglu(glu, tmp_path_factory):
    """For the default target."""
    return glu.build(tmp_path_factory.mktemp("glu"))
