import os
import tempfile

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache():
    """No test reads what an earlier run compiled, or writes to the user's cache."""
    with tempfile.TemporaryDirectory(prefix="opc-tests-") as folder:
        os.environ["OPC_CACHE_DIR"] = folder
        yield
