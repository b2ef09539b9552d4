import os

import numpy as np
import pytest

import dataflow as df
from dataflow.calling import executable
from dataflow.support import machine


def forget():
    for function in (machine._quotas, machine._caches, machine.identity):
        function.cache_clear()


@pytest.fixture
def system(monkeypatch, tmp_path):
    """It writes the files of a machine on which the process may use eight cores."""
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(machine.sys, "platform", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    for name in ("OMP_NUM_THREADS", "DATAFLOW_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def write(folder, files):
        for name, text in files.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")

    forget()
    yield write
    forget()


@pytest.mark.parametrize(
    "groups, files, cores",
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("3:cpu,cpuacct:/hidden", {"cpu/cpu.cfs_quota_us": 40, "cpu/cpu.cfs_period_us": 10}, 4),
        ("3:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 10}, 8),
        ("3:cpuset:/a", {"cpu/a/cpu.cfs_quota_us": 10, "cpu/a/cpu.cfs_period_us": 10}, 8),
    ],
)
def test_threads_keep_within_affinity_and_quotas(system, groups, files, cores):
    system("proc/self", {"cgroup": groups})
    system("sys/fs/cgroup", files)
    assert machine.cores() == df.config.threads == cores


@pytest.mark.parametrize(
    "caches, sizes",
    [
        (
            ["1 Data 48K", "1 Instruction 32K", "2 Unified 2048K", "3 Unified 30M"],
            [48, 2048, 30720],
        ),
        (["1 Data 64K", "2 Unified 1024K"], [64, 1024, 1024]),
        ([], [32, 512, 8192]),
    ],
)
def test_cache_sizes(system, caches, sizes):
    for k, cache in enumerate(caches):
        files = dict(zip(("level", "type", "size"), cache.split(), strict=True))
        system(f"sys/devices/system/cpu/cpu0/cache/index{k}", files)
    assert [machine.cache_bytes(level) >> 10 for level in (1, 2, 3)] == sizes


@pytest.mark.parametrize(
    "features, vectors",
    [
        ("SSE2", (16, 16)),
        ("SSE2 AVX AVX2", (32, 16)),
        ("SSE2 AVX AVX512F", (64, 32)),
        ("NEON ASIMD SVE", (16, 32)),
    ],
)
def test_vectors(monkeypatch, features, vectors):
    monkeypatch.setattr(machine, "_features", features.split)
    assert (machine.vector_bytes(), machine.vector_registers()) == vectors


def test_a_graph_is_optimised_again_for_other_caches(monkeypatch, tmp_path):
    sdfg = df.program(lambda a: a + 1).graph(np.ones(9)).sdfg
    with df.config.override(cache_dir=tmp_path):
        for size in (1 << 15, 1 << 15, 1 << 16):
            monkeypatch.setattr(machine, "_caches", {1: size}.copy)
            executable.optimized(sdfg, "cpu")
    assert len(list(tmp_path.glob("*.graph"))) == 2
