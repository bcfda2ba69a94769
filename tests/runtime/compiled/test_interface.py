import dataclasses
import hashlib
import re
from importlib import resources

from opc.runtime.compiled import interface


def test_the_abi_is_named_anew_when_it_changes():
    """If this fails, give `ABI` a new value too, unless the change only renamed something in C.

    Only add, and at the end, since the code of `RUNNABLE_ABIS` must still run.
    """
    header = (resources.files("opc.runtime") / "native/abi.h").read_text()
    records = "Interface", "Port", "Kernel", "Operand", "Step", "GufuncStep", "Check", "Panels"
    fields = [f.name for name in records for f in dataclasses.fields(getattr(interface, name))]
    words = [*re.sub(r"/\*.*?\*/", "", header, flags=re.S).split(), *fields]
    digest = hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]
    assert (interface.ABI, digest) == ("4c7a1fd2e08b3965", "504d263058e52a7d")
