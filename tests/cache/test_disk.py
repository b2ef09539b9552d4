"""Whatever befalls the cache's folder, a call gives the right result."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import dataflow as df
from dataflow.cache import disk
from dataflow.codegen.toolchain import build
from tests import support

FULL = bool(os.environ.get("TEST_FULL"))
KILLS = int(os.environ.get("TEST_KILLS", 15 if FULL else 2))
SCRIPT = """
import sys
import numpy as np
import dataflow as df

def scaled(a):
    return (a * 3).sum()

print("ready", flush=True)
sys.stdin.readline()
print(df.program(scaled)(np.arange(20)))
"""
DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": lambda path: path.write_bytes(flipped(path.read_bytes())),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "grown": lambda path: os.truncate(path, path.stat().st_size + 4096),
    "removed": Path.unlink,
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "a loop": lambda path: (path.unlink(), path.symlink_to(path)),
    "another's": lambda path: shutil.copy(min({*path.parent.glob("*.*")} - {path}), path),
    "open to all": lambda path: path.chmod(0o666),
}


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def square(x):
    return x * x


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DATAFLOW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def start(tmp_path, folder):
    """It starts a process, which waits for a line before it makes its call."""
    (script := tmp_path / "scaled.py").write_text(SCRIPT)
    variables = {"PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": str(tmp_path)}
    started = []

    def run():
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        job = subprocess.Popen(
            [sys.executable, script], env=os.environ | variables, text=True, **pipes
        )
        started.append(job)
        assert job.stdout.readline() == "ready\n"
        return job

    yield run
    for job in started:
        with job:
            job.kill()


def release(job):
    print(file=job.stdin, flush=True)
    return job


def succeeds(job):
    assert job.communicate("\n", timeout=300) == ("570\n", "")


def test_processes_race_on_an_empty_cache(start, folder):
    jobs = [start() for _ in range(16 if FULL else 3)]
    for job in list(map(release, jobs)):
        succeeds(job)
    assert sorted(path.suffix for path in folder.iterdir()) == [
        ".graph",
        ".o",
        ".so",
        ".so",
        ".version",
    ]
    succeeds(start())


def test_kills_at_random_moments(start, folder):
    job, began = start(), time.monotonic()
    succeeds(job)
    duration, chance, kills = time.monotonic() - began, random.Random(0), 0
    while kills < KILLS:
        shutil.rmtree(folder)
        job = release(start())
        with suppress(subprocess.TimeoutExpired):
            job.wait(chance.uniform(0, duration))
        job.kill()
        kills += job.wait() == -signal.SIGKILL
        succeeds(start())


def test_a_kill_in_the_middle_of_a_write(folder):
    code = """if True:
        import os, resource, signal
        from dataflow.cache import disk
        if not os.fork():
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
            disk.store(".so", b"key", bytes(1000))
        print(os.wait()[1] & 127)"""
    assert int(support.python(code)) == signal.SIGXFSZ
    (draft,) = disk.files()
    assert (draft.stat().st_size, draft.suffix != ".so") == (500, True)
    assert disk.entry(".so", b"key", lambda: b"whole") == b"whole"


def test_every_file_damaged_in_turn(start, folder):
    succeeds(start())
    paths = sorted(folder.iterdir())
    for path in paths:
        for damage in DAMAGE.values() if FULL else [DAMAGE["cut"]]:
            damage(path)
            if path.suffix != ".version":  # which would hide the others
                next(folder.glob("*.version")).unlink()
            succeeds(start())
            assert sorted(folder.iterdir()) == paths
            whole = path.read_bytes()
            assert whole.endswith(disk._checksum(path.name, whole[: -disk._DIGITS]))


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_entry_is_made_again(folder, how):
    disk.store(".so", b"key", b"first" * 99)
    disk.store(".graph", b"other", b"other")
    DAMAGE[how](*folder.glob("*.so"))
    assert disk.entry(".so", b"key", lambda: b"second") == b"second"
    assert disk.found(".so", b"key") == b"second"


def test_a_running_process_outlives_its_files(folder, tmp_path):
    (script := tmp_path / "running.py").write_text(
        "import os, dataflow as df\n"
        "(cube := df.program(lambda x: x**3))(2)\n"
        "for path in df.config.cache_dir.iterdir(): os.truncate(path, 0)\n"
        "print(cube(3))"
    )
    assert support.python(script) == "27\n"


@pytest.mark.parametrize(
    "lacking", [None, "memfd", *(["room"] if hasattr(os, "memfd_create") else [])]
)
def test_each_library_is_itself(monkeypatch, lacking):
    codes = [build.library(f"int number(void) {{ return {k}; }}", []) for k in range(2)]
    if lacking == "memfd":
        monkeypatch.delattr(os, "memfd_create", raising=False)
    if lacking == "room":
        monkeypatch.setattr(build, "_ROOM", 2**80)
    loaded = [build.load(code) for code in codes * 3]
    assert [library.number() for library in loaded] == [0, 1] * 3
    if lacking != "room":
        with pytest.raises(df.CompileError, match="could not be loaded"):
            build.load(b"no library")


def test_a_folder_that_is_deleted_again_and_again(folder, monkeypatch):
    def after_deleting(function):
        return lambda *x: (shutil.rmtree(folder, ignore_errors=True), function(*x))[1]

    for owner, name in [(build, "_failure"), (build, "load"), (Path, "replace")]:
        monkeypatch.setattr(owner, name, after_deleting(getattr(owner, name)))
    assert df.program(square)(3) == 9


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES])
def test_a_folder_that_takes_no_more_still_serves(folder, monkeypatch, code):
    disk.store(".so", b"old", b"old")

    def opener(path, flags, opener=disk._opener):
        if flags & os.O_CREAT:
            raise OSError(code, os.strerror(code))
        return opener(path, flags)

    monkeypatch.setattr(disk, "_opener", opener)
    with pytest.warns(UserWarning, match=f"{os.strerror(code)}.*DATAFLOW_CACHE_DIR") as warned:
        assert df.program(square)(3) == 9
    assert (len(warned), disk.found(".so", b"old")) == (1, b"old")


def test_a_write_that_fails_part_way_leaves_nothing(folder):
    code = """if True:
        import resource
        from dataflow.cache import disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        print(len(disk.entry(".so", b"key", lambda: bytes(1000))))"""
    assert (support.python(code), list(folder.iterdir())) == ("1000\n", [])


def test_no_folder_can_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="DATAFLOW_CACHE_DIR"):
        assert df.program(square, cache_dir=tmp_path / "file" / "cache")(3) == 9
    for name in ("DATAFLOW_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # as in a container, under any number
    with pytest.warns(UserWarning, match="home directory"):
        assert disk.entry(".so", b"key", lambda: b"made") == b"made"


def test_a_build_goes_where_there_is_room_and_leaves_nothing(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    assert build.library("int absent;", [])
    scratch.mkdir()
    assert build.library("int present;", [])
    assert not list(scratch.iterdir())
    monkeypatch.setattr(build, "_ROOM", 2**70)
    with pytest.raises(df.CompileError, match="TMPDIR"):
        build.library("int full;", [])


def test_it_is_private_under_any_umask(folder):
    before = os.umask(0)
    try:
        disk.store(".so", b"key", b"data")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777, None], ids=str)
def test_a_folder_that_others_can_write_is_not_trusted(folder, monkeypatch, mode):
    disk.store(".so", b"key", b"planted")
    if mode:
        folder.chmod(mode)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="must belong to you"):
        assert disk.entry(".so", b"key", lambda: b"made") == b"made"
    assert [path.read_bytes()[:7] for path in folder.iterdir()] == [b"planted"]


def test_its_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setattr(disk, "_TOUCH_INTERVAL", 0)
    disk.store(".so", b"used", bytes(1000))
    (users := folder / f"{'a' * 40}.so").write_bytes(b"named by a hash, but not ours")
    with df.config.override(max_cache_bytes=100_000):
        for k in range(300):
            for path, status in disk.files().items():  # a second passes
                os.utime(path, (0, status.st_mtime - 1))
            assert disk.found(".so", b"used")
            disk.store(".so", b"%d" % k, bytes(1000))
            assert disk.found(".so", b"%d" % k)
            assert sum(status.st_size for status in disk.files().values()) <= 100_000
        assert len(disk.files()) > 80
        with pytest.warns(UserWarning, match="max_cache_bytes"):
            assert df.program(square)(3) == 9
    assert users.exists()
