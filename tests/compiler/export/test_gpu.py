"""The HIP and CUDA launchers, against the simulator."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

import opc
from opc.compiler.toolchain import Toolchain, device_toolchains
from opc.compiler.toolchain.device_toolchains import Binary, Simulated
from opc.runtime.gpu import driver
from support import assert_same, normal
from support.drivers import Outsider
from support.exported import STRICT, Library, build, run, tensor
from support.looping import NEWTON

TABLE = normal(5, 8)
SPECS = "f32[n,8]", "i64[n]"
SIMULATORS = {"hip": "gpu-sim:64", "cuda": "gpu-sim:32"}
# For the spy's first device (gfx942 or sm_90), for its second (gfx90a or sm_86), and for neither.
ARCHITECTURES = {"hip": ("gfx942", "gfx90a", "gfx950"), "cuda": ("sm_90", "sm_80", "sm_89")}


def embed(x, rows):
    return x + opc.take(TABLE, rows, axis=0)


class Marked(Simulated):
    def build(self, source, target):
        return Binary(super().build(source, target).code + f":{target.architecture}\0".encode(), "")


class Machine:
    """A library for a vendor's real targets, but with the simulator's images, and its driver."""

    def __init__(self, vendor, folder):
        self.vendor, self.folder, spy = vendor, folder, folder / "spy.so"
        simulator = "-Wl,--no-as-needed", driver.simulator_path(), "-ldl"
        run("cc", "-shared", "-fPIC", Path(__file__).with_name("spy.c"), *simulator, "-o", spy)
        self.spy, self.driver = ctypes.CDLL(spy), Outsider(SIMULATORS[vendor])
        self.library = self.build("graph", ARCHITECTURES[vendor])

    def build(self, name, architectures, spy="spy.so", source=(embed, *SPECS)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(driver.FILES, self.vendor, [str(self.folder / spy)])
            patch.setattr(device_toolchains, "find", lambda _: Marked(Toolchain.find()))
            targets = [f"{self.vendor}:{each}" for each in architectures]
            return Library.of(*source, name=name, out=self.folder, target=targets)

    def notes(self):
        """Since the last time."""
        notes = (ctypes.c_char * (1 << 16)).in_dll(self.spy, "notes")
        found, notes.value = notes.value.decode().split(), b""
        return found

    def fail(self, call):
        (ctypes.c_char * 16).in_dll(self.spy, "failing").value = call.encode()

    def use(self, device):
        self.driver.context = self.driver.context_of(device)

    def stream(self):
        return self.driver.stream()

    @contextmanager
    def call(self, stream=None, device=0, row=4, code="OK"):
        """The work is queued on entry. By the end it must have been done, and not before."""
        x, rows, out = normal(3, 8), np.array([-1, row, 0]), np.zeros((3, 8), "f")
        place = {"device_type": self.library.device_type, "device_id": device}
        tensors = [tensor(array, **place) for array in (x, rows, out)]
        assert self.library.invoke("", *tensors, None, 0, stream) == code, self.library.message
        yield out
        if code == "OK" and row < len(TABLE):
            assert_same(out, x + TABLE[rows])

    def check(self, stream=None):
        return self.library.invoke("_check", stream)


@pytest.fixture(scope="module", params=SIMULATORS)
def built(request, tmp_path_factory):
    return Machine(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture
def machine(built):
    before = built.driver.context
    built.use(0), built.notes()
    yield built
    built.fail("")
    assert built.library.invoke("_unload") == "OK"
    built.driver.context = before


def loading(machine, device=0):
    return [f"load:{ARCHITECTURES[machine.vendor][device]}", "allocate", "upload", "wait"]


def test_the_first_call_loads_and_later_ones_only_launch_on_their_stream(machine):
    stream = machine.stream()
    assert machine.library.workspace_size(normal(3, 8), np.zeros(3, int), normal(3, 8)) == 0
    assert machine.notes() == []
    with machine.call(stream) as out, machine.call(stream):
        assert machine.notes() == [*loading(machine), "launch", "launch"]
        assert machine.check(None) == "OK" and not out.any()
        assert machine.check(stream) == "OK"


def test_unload_finishes_the_work_and_releases_all_and_a_later_call_reloads(machine):
    assert [machine.library.invoke("_load") for _ in "12"] == ["OK", "OK"]
    assert machine.notes() == loading(machine)
    with machine.call(machine.stream()):
        assert [machine.library.invoke("_unload") for _ in "12"] == ["OK", "OK"]
    assert machine.notes() == ["launch", "free", "unload"]
    with machine.call():
        assert machine.notes() == [*loading(machine), "launch"]
        assert machine.check() == "OK"


def test_each_device_loads_the_code_for_its_architecture_once(machine):
    for step, device in enumerate([1, 0, 1, 0]):
        machine.use(device), machine.notes()
        with machine.call(device=1 - device, code="DEVICE"):
            assert f"x is on device {1 - device}, but the current" in machine.library.message
        with machine.call(device=device):
            assert machine.notes() == [*(loading(machine, device) if step < 2 else []), "launch"]
            assert machine.check() == "OK"
    machine.use(1), machine.notes()
    assert machine.library.invoke("_unload") == "OK"
    assert machine.notes() == ["free", "unload"] * 2
    assert machine.driver.context == machine.driver.context_of(1)


@pytest.mark.parametrize(
    ("call", "code"), [("launch", "LAUNCH"), ("load", "DRIVER"), ("upload", "DRIVER")]
)
def test_a_failure_in_the_driver_is_returned_and_leaves_the_library_usable(machine, call, code):
    machine.fail(call)
    with machine.call(code=code):
        assert "failed" in machine.library.message and "(error 701)" in machine.library.message
    if call == "upload":
        assert machine.notes()[-2:] == ["free", "unload"]
    machine.fail("")
    with machine.call():
        assert machine.check() == "OK"


def test_a_bad_index_goes_once_to_its_own_stream_unless_it_was_captured(machine):
    good, bad = machine.stream(), machine.stream()
    with machine.call(bad, row=5), machine.call(good):
        machine.driver.call("finish_stream", bad)
        assert [machine.check(s) for s in (good, None, bad, bad)] == ["OK", "OK", "INDEX", "OK"]
        assert "an index from rows is out of range" in machine.library.message
    (is_capturing := ctypes.c_int.in_dll(machine.spy, "is_capturing")).value = 1
    with machine.call(bad, row=5):
        is_capturing.value = 0
        machine.driver.call("finish_stream", bad)
        assert [machine.check(good) for _ in "12"] == ["INDEX", "OK"]


def test_a_library_that_synchronises_never_allocates_and_refuses_capture(machine):
    library = machine.build("newton", ARCHITECTURES[machine.vendor][:1], source=[NEWTON])
    x, out, workspace = np.array([4.0, 9.0]), np.zeros(2), machine.driver.get("allocate", 4096)
    call = x, 50, out, workspace, 4096, machine.stream()
    assert library.invoke("_load") == "OK" and machine.notes()
    (is_capturing := ctypes.c_int.in_dll(machine.spy, "is_capturing")).value = 1
    code = library.invoke("", *call)
    is_capturing.value = 0
    assert (code, machine.notes()) == ("LAUNCH", []) and "being captured" in library.message
    assert library.invoke("", *call) == "OK" and out.tolist() == [2, 3]
    assert set(machine.notes()) == {"launch", "wait"}
    machine.fail("wait")
    assert library.invoke("", *call) == "LAUNCH" and "work failed" in library.message
    machine.fail("")
    assert library.invoke("_unload") == "OK"
    machine.driver.call("release", workspace)


def test_threads_that_start_together_load_once(machine):
    def work(stream):
        with machine.call(stream):
            return machine.check(stream)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [machine.stream() for _ in range(16)])) == ["OK"] * 16
    assert [note for note in machine.notes() if "load:" in note] == loading(machine)[:1]


def test_host_memory_is_refused_and_empty_tensors_launch_nothing(machine):
    x, rows = normal(0, 8), np.zeros(0, int)
    assert machine.library.status(tensor(x), rows, x) == "DEVICE"
    assert machine.library.status(x, rows, x) == "OK"
    assert "launch" not in machine.notes()


def test_a_library_has_the_extensions_own_driver(machine):
    for file in ("entry_points.h", "driver.h", "driver.c", "loader.c"):
        shared = (resources.files("opc.runtime") / "native/gpu" / file).read_text()
        assert (machine.folder / "graph_src" / file).read_text().endswith(shared)


def test_the_example_runs(machine):
    linked = machine.folder / "graph_example.c", machine.folder / "libgraph.a", "-pthread", "-ldl"
    run("cc", "-std=c11", "-pedantic", *STRICT.split(), *linked, "-o", machine.folder / "example")
    assert run(machine.folder / "example").startswith("graph ran")


@pytest.mark.full
def test_a_missing_driver_and_a_missing_architecture_are_errors(machine):
    unsuited = ARCHITECTURES[machine.vendor][2:]
    library = machine.build("alone", unsuited, spy="absent.so")
    assert [library.invoke("_load"), library.invoke("_unload")] == ["DRIVER", "OK"]
    assert "no GPU driver was found" in library.message
    library = machine.build("unsuited", unsuited)
    assert library.invoke("_load") == "NO_CODE"
    assert f"device 0 is {ARCHITECTURES[machine.vendor][0]}, and" in library.message


@pytest.mark.full
def test_a_kernel_with_too_many_arguments_for_one_launch_is_refused(tmp_path):
    specs = ["f32[n,m,k,j]:strided"] * 110
    with pytest.raises(opc.LimitError, match="a GPU library can pass 500"):
        opc.build(lambda *xs: sum(xs), *specs, name="f", out=tmp_path, target="gpu-sim:32")


@pytest.mark.full
@pytest.mark.parametrize(
    ("targets", "suffix"),
    [(["hip:gfx942", "hip:gfx1100"], "hsaco"), (["cuda:sm_80", "cuda:sm_90"], "cubin")],
)
def test_real_code_is_embedded_in_a_library_that_cmake_builds(glu, targets, suffix, tmp_path):
    library = glu.build(tmp_path, target=targets).read_bytes()
    for name in (f"{t.partition(':')[2]}{layout}" for t in targets for layout in ("", "-strided")):
        code = (tmp_path / f"glu.{name}.{suffix}").read_bytes()
        assert code.startswith(b"\x7fELF") and code in library
    run("cmake", "-S", tmp_path, "-B", tmp_path / "made")
    run("cmake", "--build", tmp_path / "made")


@pytest.mark.full
@pytest.mark.parametrize("target", SIMULATORS.values())
def test_the_launcher_is_clean_under_asan(target, tmp_path):
    build(lambda x, rows: embed(x, rows).sum(0), *SPECS, name="f", out=tmp_path, target=target)
    sources = "f.c", "f_example.c", *(f"f_src/{p.name}" for p in tmp_path.glob("f_src/*.c"))
    flags = "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fwrapv", "-pthread"
    subprocess.run(["gcc", *flags, *sources, "-ldl", "-o", "example"], cwd=tmp_path, check=True)
    # The simulator never frees a handle.
    assert run(tmp_path / "example", ASAN_OPTIONS="detect_leaks=0").startswith("f ran")
