import ctypes
import tempfile
from importlib import resources
from pathlib import Path

import pytest

import opc
from opc.compiler.toolchain import Toolchain, device_toolchains
from opc.runtime import targets
from opc.runtime.calls import program
from opc.runtime.calls.convention import Convention
from opc.runtime.compiled.interface import Interface, Kernel, Port
from opc.runtime.gpu import driver

HERE = Path(__file__).parent


def pytest_generate_tests(metafunc):
    """`sim` is each simulator. `gpu` is those too, unless `--target` names GPUs."""
    named = metafunc.config.getoption("--target", None) or ()
    gpus = [name for name in named if targets.parse(name).is_gpu] or targets.SIMULATED
    for fixture, names in (("sim", targets.SIMULATED), ("gpu", gpus)):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, list(names))


@pytest.fixture
def simulator():
    """The simulator's library, for what only tests may ask of it."""
    library = ctypes.CDLL(driver.simulator_path())
    library.opc_sim_set_capacity.argtypes = [ctypes.c_size_t]
    library.opc_sim_set_capacity.restype = library.opc_sim_launches.restype = ctypes.c_size_t
    return library


def hand_written(target, body, *, blocks=1, threads=128, bound=None, padding=1, helpers=""):
    """A Program of one kernel, from `int x[n]` to `int y[n]`. `kernel.h` has what it may use."""
    resolved = targets.parse(target)
    vendor = resolved.vendor
    source = f"""#define PADDING {padding}
#define IS_HIP {int(vendor == "hip")}
{(resources.files("opc.compiler.emit") / f"vendors/{vendor}.h").read_text()}
{(HERE / "kernel.h").read_text()}
{helpers}
OPC_KERNEL({bound or threads}) kernel(const kernel_args args) {{
    const int *x = args.x, t = THREAD, n = args.n;
    int *y = args.y;
    (void)x, (void)y, (void)t, (void)n;
    {body}
}}"""
    host = f"#define PADDING {padding}\n#define BLOCKS {blocks}\n#define THREADS {threads}\n"
    host += (resources.files("opc.runtime") / "native/abi.h").read_text()
    host += (HERE / "plan.h").read_text()
    x, y = (Port(name, "i32[n]", "i32", 1) for name in "xy")
    kernels = (Kernel("kernel", ()),)
    interface = Interface("f", resolved, (x,), (y,), (), (), kernels, (), source, host, ("kernel",))
    code = device_toolchains.find(resolved).build(source, resolved).code
    graph = program.Graph("", {}, resolved)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "plan.so")
        library.write_bytes(Toolchain.find().build(host, targets.host()))
        executable = program.load(library, interface, graph, code)
    return opc.Program(interface, executable, graph, Convention.flat(["x"], 1))


@pytest.fixture(name="hand_written")
def hand_written_fixture():
    return hand_written
