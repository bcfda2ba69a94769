"""The files that `opc.build` writes, and the programs that are made from them."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from opc.compiler.cli import main
from support import assert_same, normal
from support.exported import HERE, STRICT, Library, build, run

FOLDER = Path(__file__).parent
PEDANTIC = [*STRICT.split(), "-pedantic", "-pthread"]
full = pytest.mark.full


def program(source, library, *command, archive=False):
    """Compiles a C file against a library, and gives the path of the result."""
    made = library.with_name(f"{Path(source).stem}-{archive}")
    linked = library.with_suffix(".a") if archive else library
    inputs = [source, "-x", "none", linked, "-lm", f"-Wl,-rpath,{library.parent}"]
    run(*command, *PEDANTIC, "-I", library.parent, *inputs, "-o", made)
    return made


@pytest.mark.parametrize(
    ("command", "archive"),
    [
        ("cc -std=c11", False),
        ("cc -std=c11", True),
        pytest.param("g++ -std=c++11 -x c++", False, marks=full),
        pytest.param("clang++ -std=c++20 -x c++", True, marks=full),
    ],
)
def test_a_program_gets_numpys_result(glu, libglu, command, archive):
    user = program(FOLDER / "use_glu.c", libglu, *command.split(), archive=archive)
    assert run(user, glu.data, 2, OPC_NUM_THREADS="3") == "right\n"


@full
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_eight_threads_are_clean_under_sanitizers(glu, sanitizer, tmp_path):
    flags = f"-g -fsanitize={sanitizer} -fno-sanitize-recover=all"
    library = glu.build(tmp_path, compiler=f"gcc {flags}")
    for command in ("gcc -std=c11", "g++ -x c++"):
        user = program(FOLDER / "use_glu.c", library, *f"{command} {flags}".split())
        assert run(user, glu.data, 8, OPC_NUM_THREADS="4") == "right\n"


@full
def test_an_aarch64_library_runs_under_qemu(glu, tmp_path):
    library = glu.build(tmp_path, compiler="aarch64-linux-gnu-gcc", target="cpu:aarch64")
    for archive in (False, True):
        user = program(FOLDER / "use_glu.c", library, "aarch64-linux-gnu-gcc", archive=archive)
        assert run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", user, glu.data, 2) == "right\n"


@full
@pytest.mark.parametrize("processor", ["qemu64", "Haswell"])
def test_the_default_library_runs_on_older_processors(glu, libglu, processor):
    user = program(FOLDER / "use_glu.c", libglu, "cc")
    assert run("qemu-x86_64", "-cpu", processor, user, glu.data, 1) == "right\n"


@full
def test_a_processor_that_lacks_the_instructions_is_an_error(glu, tmp_path):
    library = glu.build(tmp_path, compiler="clang", target=["cpu:x86-64-v3", "cpu:x86-64-v4"])
    run("cc", "-I", tmp_path, FOLDER / "lifetime.c", "-ldl", "-o", tmp_path / "lifetime")
    printed = run("qemu-x86_64", "-cpu", "Nehalem", tmp_path / "lifetime", library)
    assert printed.startswith(
        "13 glu: the library needs cpu:x86-64-v3, and this processor lacks AVX2 FMA; build it"
    )


def test_the_library_is_small_and_stands_alone(libglu):
    assert libglu.stat().st_size < 200_000
    needed = re.findall(r"NEEDED.*\[([a-z]+)", run("readelf", "-d", libglu))
    assert set(needed) <= {"libc", "libm", "libpthread", "ld"}
    ends = ("", "_check", "_last_error", "_load", "_output_shapes", "_unload", "_workspace_size")
    assert run("nm", "-Dj", "--defined-only", libglu).split() == [f"glu{end}" for end in ends]
    shared = run("nm", "-gj", "--defined-only", libglu.with_suffix(".a")).split()
    assert [name for name in shared if not name.startswith("glu")] == []
    called = set(re.findall(r"^\w+", run("nm", "-Dj", "--undefined-only", libglu), re.MULTILINE))
    assert not called & {"abort", "exit", "_exit", "printf", "fprintf", "puts", "write"}


def test_load_starts_the_threads_and_unload_ends_them(libglu, tmp_path):
    lifetime = tmp_path / "lifetime"
    run("cc", "-I", libglu.parent, FOLDER / "lifetime.c", "-ldl", "-o", lifetime)
    assert run(lifetime, libglu, OPC_NUM_THREADS="4") == "status 0, 3 workers, 0 allocations\n" * 2
    one_core = "taskset", "-c", min(os.sched_getaffinity(0))
    assert "0 workers" in run(*one_core, lifetime, libglu, OPC_NUM_THREADS="")
    assert run(lifetime, libglu, OPC_NUM_THREADS="x").startswith("16 glu: OPC_NUM_THREADS is 'x'")


def test_the_command_builds_an_example_that_links_beside_another_library(libglu, tmp_path):
    (model := tmp_path / "model.py").write_text(
        "import numpy as np\n"
        "def f(x, k, scale):\n"
        "    assert x.shape[0] > 9 and x.shape[1] % 3 == 1 and k > 0 and scale > 0.5\n"
        "    return np.sum(x[:k] * np.arange(3.0)[1:], axis=0) * scale\n"
    )
    command = f"build {model}:f --arg f32[n,m,2] --arg int --arg float --name bytes --target {HERE}"
    result = CliRunner().invoke(main, [*command.split(), "-o", str(out := tmp_path / "a" / "b")])
    assert (result.exit_code, result.output) == (0, "")
    assert "It needs `scale > 0.5` to be true." in (out / "bytes.h").read_text()

    whole = "-Wl,--whole-archive", libglu.with_suffix(".a"), out / "libbytes.a"
    both = "-include", libglu.with_name("glu.h"), out / "bytes_example.c", *whole
    run("cc", "-std=c11", *PEDANTIC, *both, "-Wl,--no-whole-archive", "-o", tmp_path / "example")
    assert run(tmp_path / "example").startswith("bytes ran")


@full
@pytest.mark.parametrize(("compiler", "shared"), [("gcc", "ON"), ("clang", "OFF")])
def test_cmake_builds_every_library_in_the_folder(glu, compiler, shared, tmp_path):
    out, weights = tmp_path / "with space", normal(40)
    glu.build(out)
    build(lambda x: x * weights, "f32[n,40]", name="scale", out=out, target=HERE)
    run("cmake", "-S", out, "-B", tmp_path / "made", f"-DBUILD_SHARED_LIBS={shared}", CC=compiler)
    run("cmake", "--build", tmp_path / "made")
    for name in ("glu", "scale"):
        assert run(tmp_path / "made" / f"{name}_example").startswith(f"{name} ran")


def test_a_rebuild_in_the_current_folder_has_the_new_constants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("CMakeLists.txt").write_text("# The user's own.")
    first, second, x = normal(300), normal(7, 1), normal(7, 300)
    build(lambda x: x * second + first, x, name="graph", out=".", target=HERE)
    path = build(lambda x: x * first + second, x, name="graph", out=".", target=HERE)
    assert_same(Library(path.absolute())(x), [x * first + second])
    assert Path("CMakeLists.txt").read_text() == "# The user's own."
    assert Path("graph_src/constants.bin").read_bytes().startswith(first.tobytes())


@pytest.mark.parametrize(
    "own",
    [
        *("mine.c", "mine.h", "libmine.so"),
        *(
            pytest.param(name, marks=full)
            for name in ("mine_example.c", "mine.cmake", "libmine.a", "mine_src/cpu.c")
        ),
    ],
)
def test_a_users_own_file_is_never_replaced(own, tmp_path):
    (path := tmp_path / own).parent.mkdir(exist_ok=True)
    path.write_text("int mine;")
    with pytest.raises(opc.Error, match=f"would replace .*{own}, which opc did not write"):
        build(opc.negative, "f32[n]", name="mine", out=tmp_path, target=HERE)
    assert [p for p in tmp_path.rglob("*") if p.is_file()] == [path]
    assert path.read_text() == "int mine;"


def test_no_user_text_escapes_from_a_comment_or_a_string(tmp_path):
    text = '*/ " ??/ %s%n \\ é @name@\n#error escaped'
    source = (
        "def f(int, this, NULL, bytes, opc_enter, rest):\n"
        "    assert int.shape[0] > 2\n"
        "    return {text: int + this + NULL + bytes + opc_enter + rest[text]}"
    )
    exec(compile(source, text, "exec"), names := {"text": text})
    specs = *["f32[while]"] * 5, {text: "float"}
    library = Library.of(names["f"], *specs, out=tmp_path)
    run("cc", "-std=c11", *PEDANTIC, "-fsyntax-only", tmp_path / "graph_example.c")
    assert "const opc_tensor *int_, const opc_tensor *this_" in library.header
    assert_same(library(*[x := normal(3)] * 5, 1.0), [x + x + x + x + x + 1])
    assert library.status(*[x[:2]] * 5, 1.0, np.empty(2, "f")) == "SIZE"
    assert text in library.message


@pytest.mark.parametrize(
    "name",
    [
        "",
        "2d",
        "a-b",
        "a b",
        "../a",
        "a\n",
        "é",
        None,
        "int",
        "class",
        "opc_run",
        "exp",
        "free",
        "m",
    ],
)
def test_a_name_that_c_cannot_take_is_refused(name, tmp_path):
    with pytest.raises(opc.Error, match=r"the name .* (is not a C id|is reserved|would replace)"):
        opc.build(opc.exp, "f32[n]", name=name, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": ["cpu", "hip"]}, opc.DeviceError, "one kind of device"),
        ({"target": ["hip", "cuda"]}, opc.DeviceError, "one kind of device"),
        ({"target": []}, opc.DeviceError, "one kind of device"),
        ({"target": "tpu"}, opc.DeviceError, "no target 'tpu'"),
        ({"target": ["cpu:aarch64", "cpu:x86-64"]}, opc.ToolchainError, "cross compiler"),
        ({"target": HERE, "compiler": "cc -include absent.h"}, opc.ToolchainError, "absent.h"),
    ],
)
def test_a_failed_build_leaves_nothing(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        build(opc.negative, "f32[n]", name="f", out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_nothing_is_written_if_one_file_cannot_be(tmp_path):
    (tmp_path / "libf.so").mkdir()
    with pytest.raises(opc.Error, match=r"libf\.so is in the way"):
        opc.build(opc.negative, "f32[n]", name="f", out=tmp_path, target=HERE)
    assert os.listdir(tmp_path) == ["libf.so"]
