"""The `graph` operations of linear algebra. Each works on the matrices in its last two axes."""

from opc.dialects.linalg.factorizations import CholeskyOp, QrOp, SlogdetOp, SolveOp
from opc.dialects.linalg.spectra import EighOp, EigOp, LstsqOp, PinvOp, SvdOp

OPERATIONS = (SolveOp, SlogdetOp, CholeskyOp, QrOp, EighOp, EigOp, SvdOp, PinvOp, LstsqOp)
