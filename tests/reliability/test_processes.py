"""Pickles, forks, and the libraries that spread work over processes."""

import copy
import functools
import importlib
import pickle
import subprocess

import numpy as np
import pytest

import dataflow as df
from tests import support
from tests.support import assert_same, sample


def ramp(a):
    return np.cumsum(a) + 1


@df.callback(returns=float)
def median(a):
    return float(np.median(a))


@df.program
def centred(a, seed):
    return np.sort(a) - median(a) + np.random.default_rng(seed).random()


def through_pickle(value, module="pickle"):
    pickler = importlib.import_module(module)
    return pickle.loads(pickler.dumps(value))


@pytest.mark.parametrize("pickler", ["pickle", "cloudpickle"])
def test_a_program_keeps_its_name_or_else_its_settings(pickler):
    assert through_pickle(centred, pickler) is centred
    assert through_pickle(median, pickler) is median
    for function, args in (ramp, ()), (centred, (1,)):
        sent = through_pickle(df.program(function, cc="absent"), pickler)
        with pytest.raises(df.CompileError, match="absent"):
            sent(sample(9), *args)
    program = df.program(ramp)
    program(sample(9))
    assert_same(through_pickle(program, pickler)(sample(9)), ramp(sample(9)))
    assert copy.deepcopy(program) is program


def test_a_wrapper_of_a_program_takes_none_of_its_state():
    program = df.program(ramp)
    wrapper = functools.wraps(program)(lambda a: program(a) * 2)
    assert_same(through_pickle(wrapper, "cloudpickle")(sample(9)), ramp(sample(9)) * 2)


def test_graphs_and_what_they_compile_to_after_use():
    a, graph = sample(9), centred.graph(sample(9), 1).optimize()
    compiled, expected = graph.compile(), centred.__wrapped__(a, 1)
    assert graph.sdfg.states
    assert_same(compiled(a, 1), expected)
    sent = through_pickle(graph)
    assert (repr(sent), sent.history) == (repr(graph), graph.history)
    for run in (sent.run, sent.undo().run, through_pickle(compiled)):
        assert_same(run(a, 1), expected)


def test_a_long_history():
    graph = df.program(lambda n: n).graph(1)
    for _ in range(400):
        graph = graph.lower()
    assert len(through_pickle(graph).undo().history) == 399


def test_an_error_keeps_its_line():
    error = support.refuses(lambda a: a.tolist().sort(key=open), sample(3))
    assert str(through_pickle(error)) == str(error)


# As a notebook defines them: in __main__, from cells that no file holds.
WORKERS = '''
import linecache, multiprocessing, sys
import numpy as np
import dataflow as df

CELLS = ["""
class Weights:
    def __init__(self, factor): self.factor = factor
    def applied(self, a): return a * self.factor
""", """
def helper(a): return a + OFFSET
""", """
@df.program
def work(a, weights, depth=2):
    return weights.applied(helper(a)) if depth == 0 else work(a, weights, depth - 1)
"""]
for k, cell in enumerate(CELLS):
    linecache.cache[f"<cell {k}>"] = len(cell), None, cell.splitlines(True), f"<cell {k}>"
    exec(compile(cell, f"<cell {k}>", "exec"))
OFFSET = 1

def with_spawn(calls):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return [pool.apply(*call) for call in calls]

def with_joblib(calls):
    from joblib import Parallel, delayed
    return Parallel(2)(delayed(function)(*args) for function, args in calls)

def with_dask(calls):
    import dask
    return dask.compute(*(dask.delayed(f)(*args) for f, args in calls), scheduler="processes",
                        num_workers=1)

def with_distributed(calls):
    # Its scheduler unpickles each task, and pickles it again for a worker.
    from distributed import Client
    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
        return client.gather([client.submit(f, *args) for f, args in calls])

if __name__ == "__main__":
    spread, args = globals()[sys.argv[1]], (np.arange(9.0), Weights(3.0))
    graph = work.graph(*args)
    results = spread([(run, args) for run in (work, graph.run, graph.compile())])
    print(*((result == (args[0] + 1) * 3).all() for result in results))
    if spread is with_joblib:  # its workers live on, and must see the change
        OFFSET = 2
        assert (spread([(work, args)] * 2)[1] == (args[0] + 2) * 3).all()
'''


@pytest.mark.parametrize("library", ["spawn", "joblib", "dask", "distributed"])
@pytest.mark.sampled(one_in=2)
def test_other_processes_run_programs_and_graphs(tmp_path, library):
    (script := tmp_path / "workers.py").write_text(WORKERS)
    assert support.python(script, f"with_{library}").split() == ["True"] * 3


FORK = """
import ctypes, gc, os, signal, sys, threading, time
import numpy as np
import dataflow as df

def waves(a):
    return np.sin(a[::2] + a[1::2]).sum(axis=1) + np.random.default_rng(0).dirichlet([1, 2])[0]

def check():
    return np.allclose(program(a), waves(a)) and gc.isenabled()

def stall_in(name):
    '''Start a first call on another thread, and return once that is inside a function.'''
    def watch(frame, event, _):
        places = frame.f_code.co_qualname, frame.f_globals.get("__name__")
        if event == "c_return" and name in places:
            threading.setprofile(None), sys.setprofile(None), inside.set()
            forked.wait(1)
    inside = threading.Event()
    threading.setprofile(watch)
    threading.Thread(target=program, args=(a,)).start()
    assert inside.wait(60)

program, a, forked = df.program(waves, threads=3), np.ones((600, 100)), threading.Event()
if sys.argv[1].endswith(".so"):
    assert ctypes.CDLL(sys.argv[1]).team() == 3 and check()
else:
    stall_in(sys.argv[1])
if not (child := os.fork()):
    signal.alarm(100)
    print(check(), flush=True)
    os._exit(0)
forked.set()
print(os.waitpid(child, 0)[1], check())
"""


@pytest.mark.parametrize(
    "place",
    ["dataflow.frontend.numpy.primitives.creation", "_Pass.graph", "resumed"],
    ids=["an import", "the frontend", "a call to Python"],
)
def test_fork_while_another_thread_is_in(tmp_path, place):
    (script := tmp_path / "fork.py").write_text(FORK)
    printed = support.python(script, place, DATAFLOW_CPU_FLAGS=f"-DNOT_CACHED={len(place)}")
    assert printed.split() == ["True", "0", "True"]


def test_fork_after_openmp_has_run(tmp_path):
    support.require("gcc")
    (script := tmp_path / "fork.py").write_text(FORK)
    team = "int team(void) { int n = 0;\n#pragma omp parallel num_threads(3) reduction(+:n)\n"
    command = ["gcc", "-fopenmp", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "team.so"]
    subprocess.run(command, input=team + "n++; return n; }", text=True, check=True)
    assert support.python(script, tmp_path / "team.so").split() == ["True", "0", "True"]


HELD = """
import os, signal, threading, time
from dataflow.support import concurrency

lock, inside, done = concurrency.lock(), threading.Event(), []

def hold():
    with lock:
        with concurrency.delaying_forks():
            inside.set()
            time.sleep(0.3)
            done.append(True)
        time.sleep(60)

threading.Thread(target=hold, daemon=True).start()
inside.wait()
with concurrency.delaying_forks():  # its own block does not delay the thread that forks
    began, child = time.monotonic(), os.fork()
if not child:
    signal.alarm(20)
    with lock:
        print(done, time.monotonic() - began < 9, flush=True)
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""


def test_a_fork_waits_for_a_block_and_frees_the_locks(tmp_path):
    (script := tmp_path / "held.py").write_text(HELD)
    assert support.python(script).split() == ["[True]", "True", "0"]
