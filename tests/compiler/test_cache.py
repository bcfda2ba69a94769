import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from opc.compiler import cache
from opc.compiler.cli import main
from opc.compiler.toolchain import Toolchain
from support import RUNNABLE, assert_same, normal, python


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    sources, build = [], Toolchain.build
    monkeypatch.setattr(Toolchain, "build", lambda *args: sources.append(args[1]) or build(*args))
    return sources


def run(gain=2.0, **options):
    assert_same(opc.jit(lambda x, k=gain: x * k, **options)(normal(9)), normal(9) * gain)


def test_a_hit_runs_no_pass_parses_nothing_and_does_not_import_networkx(folder):
    code = """if True:
        import sys, numpy as np, opc, xdsl.parser
        xdsl.parser.Parser.parse_module = None
        assert opc.jit(lambda x: opc.add(x, 1))(np.ones(3))[0] == 2
        slow = "networkx", "opc.passes", "subprocess", "ml_dtypes"
        print(*(name in sys.modules for name in slow))"""
    assert [python(code).stdout.split() for _ in range(2)] == [
        ["True", "True", "True", "False"],
        ["False"] * 4,
    ]


def test_a_hit_imports_nothing_for_gradients_named_operators_or_draws(folder):
    code = """if True:
        import sys, numpy as np, opc
        opc.jit(lambda x: np.exp(x) + x)(np.ones(3))
        unused = "opc.dialects.backward", "opc.dialects.nn.norms", "numpy.random"
        print(*(name in sys.modules for name in unused))"""
    python(code)
    assert python(code).stdout.split() == ["False"] * 3


def test_a_hit_defines_only_the_elementwise_operations_that_it_uses(folder):
    code = """if True:
        import sys, numpy as np, opc
        opc.jit(lambda x: opc.exp(x) + x)(np.ones(3))
        from opc.dialects.elementwise import ElementwiseOp
        print(*(op.name for op in ElementwiseOp.__subclasses__()), "xdsl.context" in sys.modules)"""
    python(code)
    assert python(code).stdout.split() == ["graph.exp", "graph.add", "False"]


def test_importing_opc_does_not_import_the_compiler():
    assert python("import sys, opc; print('xdsl' in sys.modules)").stdout == "False\n"


def test_the_graph_and_the_compiler_are_in_the_key(folder, builds, monkeypatch):
    for gain in (2.0, 2.0, 3.0):
        run(gain)
    monkeypatch.setenv("CC", "cc -g")
    run()
    assert len(builds) == len(list(folder.iterdir())) == 3


def test_two_instruction_sets_do_not_share_an_entry(folder, builds):
    for target in RUNNABLE[:2] * 2:
        run(target=target)
    assert len(builds) == 2


def test_constants_with_other_contents_share_code_but_not_data(folder, builds):
    for seed in (1, 2):
        weights = opc.constant(normal(9, seed=seed))
        assert_same(opc.jit(lambda x: x * weights)(normal(9)), normal(9) * weights)  # noqa: B023
    assert len(builds) == 1


def flipped(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b + b"0", *map(flipped, (999, -40, -1))],
)
def test_a_damaged_entry_is_built_again_and_harms_no_loaded_program(folder, builds, damage):
    (loaded := opc.jit(lambda x: x * 2.0))(normal(9))
    run()
    for entry in folder.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert_same(loaded(normal(9)), normal(9) * 2)
    run()
    run()
    assert len(builds) == 2


def test_an_entry_that_others_could_have_written_is_built_again(folder, builds):
    run()
    (entry,) = folder.iterdir()
    entry.chmod(0o666)
    run()
    entry.rename(folder / "elsewhere")
    entry.symlink_to("elsewhere")
    run()
    run()
    assert len(builds) == 3


def refusing(code):
    def refuse(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    return refuse


def test_a_cache_that_is_read_only_serves_what_it_has(folder, builds, monkeypatch):
    run()
    # Permissions would not stop root.
    monkeypatch.setattr(tempfile, "mkstemp", refusing(errno.EROFS))
    monkeypatch.setattr(os, "utime", refusing(errno.EROFS))
    run()
    with pytest.warns(RuntimeWarning, match="Read-only"):
        run(3.0)
    assert len(builds) == 2


def test_a_cache_that_is_full_keeps_no_part_of_an_entry(folder, monkeypatch):
    def on_a_full_disk(*args, make=tempfile.mkstemp):
        handle, name = make(*args)
        os.close(handle)
        return os.open("/dev/full", os.O_WRONLY), name

    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="No space"):
        patch.setattr(tempfile, "mkstemp", on_a_full_disk)
        run()
    assert not list(folder.iterdir())
    run()
    assert len(cache.entries()) == 1


def test_a_hit_needs_no_temporary_folder(folder, monkeypatch):
    run()
    monkeypatch.setattr(tempfile, "mkdtemp", refusing(errno.ENOSPC))
    run()


@pytest.mark.parametrize(("owner", "step"), [(Toolchain, "build"), (os, "replace"), (os, "utime")])
def test_the_folder_may_be_deleted_at_any_step(folder, monkeypatch, owner, step):
    original = getattr(owner, step)

    def deleting(*args):
        shutil.rmtree(folder)
        return original(*args)

    monkeypatch.setattr(owner, step, deleting)
    for _ in range(3):
        run()


ADD_ONE = "import numpy as np, opc; print(opc.jit(lambda x: x + 1)(np.ones(3)))"


@pytest.mark.full
def test_eight_processes_share_a_cold_cache(folder):
    code = f"import opc.compiler.pipeline; print(flush=True); input(); {ADD_ONE}"
    command, pipes = [sys.executable, "-Werror", "-c", code], {"stdin": -1, "stdout": -1}
    processes = [subprocess.Popen(command, text=True, **pipes) for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [p.communicate(timeout=300)[0] for p in processes] == ["[2. 2. 2.]\n"] * 8
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("step", ["toolchain.Toolchain._run", "os.replace"])
def test_a_process_that_is_killed_while_compiling_leaves_nothing_in_the_way(folder, step, tmp_path):
    code = f"""if True:
        import os; from opc.compiler import toolchain
        {step} = lambda *_, **__: os.kill(os.getpid(), 9)
        {ADD_ONE}"""
    assert python(code, check=False, TMPDIR=str(tmp_path)).returncode == -signal.SIGKILL
    left = list(folder.iterdir())
    assert len(left) == (step == "os.replace")
    for partial in left:
        os.utime(partial, (0, 0))
    run()
    assert [path.suffix for path in folder.iterdir()] == [".so"]


def test_the_least_recently_used_are_evicted(folder, builds, monkeypatch):
    for gain in (2.0, 3.0, 5.0):
        run(gain)
    for age, entry in enumerate(cache.entries()):
        os.utime(entry.path, (age, age))
    monkeypatch.setenv("OPC_CACHE_MB", str(3.5 * entry.size / 1e6))
    for gain in (2.0, 7.0, 2.0, 5.0, 7.0):
        run(gain)
    assert (len(builds), len(cache.entries())) == (4, 3)
    run(3.0)
    assert (len(builds), len(cache.entries())) == (5, 3)


def test_a_limit_of_zero_stores_nothing_and_a_bad_one_is_an_error(folder, monkeypatch):
    monkeypatch.setenv("OPC_CACHE_MB", "0")
    run()
    assert not list(folder.iterdir())
    monkeypatch.setenv("OPC_CACHE_MB", "1G")
    with pytest.raises(opc.Error, match="OPC_CACHE_MB='1G' is not a number of megabytes"):
        run()


def test_clearing_and_evicting_delete_only_opcs_own_files(folder, monkeypatch):
    def command(*words):
        return CliRunner().invoke(main, ["cache", *words], catch_exceptions=False).stdout

    assert command() == f"{folder}: 0 programs, 0.0 MB of at most 500 MB\n"
    run()
    (entry,) = cache.entries()
    (inner := folder / f"opc-{'a' * 40}.so").mkdir()
    others = [folder / name for name in ("notes.txt", "libm.so", f"{'a' * 40}.so", "a.partial")]
    for path in (*others, inner / entry.path.name):
        path.write_bytes(bytes(100_000))
        os.utime(path, (0, 0))
    (link := folder / f"opc-{'b' * 40}.so").symlink_to(others[0])
    monkeypatch.setenv("OPC_CACHE_MB", str(1.5 * entry.size / 1e6))
    run(3.0)
    assert ": 1 program," in command() and "deleted 1 program," in command("--clear")
    assert set(folder.rglob("*")) == {*others, inner, inner / entry.path.name, link}


def test_only_the_user_can_write_to_the_folder(folder):
    run()
    assert folder.stat().st_mode & 0o077 == 0


def test_a_folder_that_others_can_write_to_is_not_used(folder, builds):
    run()
    os.chmod(folder, 0o777)
    with pytest.warns(RuntimeWarning, match="others can write"):
        run()
    assert len(builds) == 2


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file")
    with pytest.warns(RuntimeWarning, match="cannot be created"):
        run()


def test_fast_math_in_cc_changes_no_result(folder, monkeypatch):
    monkeypatch.setenv("CC", "cc -ffast-math -ffp-contract=fast")
    a, b = normal(99), normal(99, seed=1)
    assert_same(
        opc.jit(lambda a, b: (a * b - a * 3, np.isnan(a / 0 * 0)))(a, b), (a * b - a * 3, a == a)
    )
