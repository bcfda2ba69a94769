from concurrent.futures import ThreadPoolExecutor

import pytest

import opc
from opc.runtime import _native
from opc.runtime.system import threads
from support import assert_same, normal, python

THREADED = """
import hashlib, os, numpy as np, opc
x = np.random.default_rng(0).standard_normal((301, 1003), np.float32)
f = opc.jit(lambda x: np.tanh(x[1:] + x[:-1]))
before = len(os.listdir("/proc/self/task"))
digest = lambda: hashlib.sha256(f(x)).hexdigest()
"""


def test_results_have_the_same_bits_on_any_number_of_threads():
    code = (
        THREADED
        + "print(*{digest() for _ in range(200)}, len(os.listdir('/proc/self/task')) - before)"
    )
    runs = [python(code, OPC_NUM_THREADS=n).stdout.split() for n in "127"]
    assert runs == [[runs[0][0], workers] for workers in "016"]


def test_a_child_of_fork_can_run_threaded_calls():
    code = (
        THREADED
        + """
expected = digest()
if (child := os.fork()) == 0:
    os._exit(digest() != expected or len(os.listdir("/proc/self/task")) != 3)
print(os.waitpid(child, 0)[1], digest() == expected)"""
    )
    assert python(code, OPC_NUM_THREADS="3", timeout=60).stdout == "0 True\n"


def test_idle_workers_sleep():
    code = (
        THREADED
        + """
import time
digest(), time.sleep(0.5)
start = time.process_time()
time.sleep(0.5)
print(time.process_time() - start < 0.25)"""
    )
    assert python(code, OPC_NUM_THREADS="4").stdout == "True\n"


def test_python_threads_may_share_a_function():
    triple = opc.jit(lambda x: x * 3)

    def work(seed):
        x = normal(200, 500, seed=seed)
        for _ in range(50):
            assert_same(triple(x), x * 3)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert len(triple.programs) == 1


def test_a_bad_thread_count_is_an_error():
    done = python("import opc; opc.exp(1.0)", check=False, OPC_NUM_THREADS="many")
    assert "OPC_NUM_THREADS is 'many'" in done.stderr


def test_affinity_limits_the_threads():
    code = "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
    assert (
        python(
            code + "from opc.runtime.system import threads; print(threads.configure())",
            OPC_NUM_THREADS="",
        ).stdout
        == "1\n"
    )


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250000 100000"}, 3),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 64),
        (
            {
                "proc/self/cgroup": "3:memory:/x\n2:cpu,cpuacct:/x",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            1,
        ),
    ],
)
def test_a_cgroup_quota_limits_the_threads(files, cores, tmp_path):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert _native.within_quota(64, str(tmp_path)) == cores


@pytest.mark.parametrize(
    ("own", "openmp", "count"), [("", "7", 7), ("", "5,2", 5), ("3", "7", 3), ("", "7x", None)]
)
def test_omp_num_threads_counts_unless_opcs_own_is_set(own, openmp, count, monkeypatch):
    monkeypatch.setenv("OPC_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert _native.thread_count() == (count or threads.available_cores())


@pytest.mark.parametrize("imports", ["threadpoolctl, opc", "opc, threadpoolctl"])
def test_threadpoolctl_limits_the_threads_from_the_first_call(imports):
    code = f"""import {imports}
{THREADED}
workers = lambda: digest() and len(os.listdir("/proc/self/task")) - before
with threadpoolctl.threadpool_limits(1):
    print(workers())
pools = threadpoolctl.threadpool_info()
print(workers(), *(pool["num_threads"] for pool in pools if pool["user_api"] == "opc"))
"""
    assert python(code, OPC_NUM_THREADS="3").stdout == "0\n2 3\n"
