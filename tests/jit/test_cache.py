"""The compile cache: never stale, never in the way."""

import shutil

import pytest
from processes import PACKAGE, output, posix, start

COUNTING = """
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    print({})
print("compiled" if compiled.buffer else "loaded")
"""
SMOOTHED = COUNTING.format("fe.ema([8.0, 2.0], 3)[-1]")


@pytest.fixture
def installed(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "site/fastema", ignore=shutil.ignore_patterns("__py*"))
    return tmp_path / "site"


@pytest.fixture
def run(tmp_path):
    def run(code, root=PACKAGE.parent, **environment):
        return output(start(code, root, NUMBA_CACHE_DIR=str(tmp_path / "cache"), **environment))

    return run


def entries(tmp_path):
    return {path for path in (tmp_path / "cache").rglob("*") if path.is_file()}


def edit(installed):
    """Code that makes every load of a vector add one."""
    path = installed / "fastema/_simd/access.py"
    old = "return raw if raw.type == floats else"
    new = "return self.e.ir.fadd(raw, floats(1.0)) if raw.type == floats else"
    assert old in path.read_text("utf-8")
    return f"""
import pathlib
path = pathlib.Path({str(path)!r})
path.write_text(path.read_text("utf-8").replace({old!r}, {new!r}), "utf-8")
"""


def test_racing_processes_share_it(tmp_path, run):
    racing = [start(SMOOTHED, NUMBA_CACHE_DIR=str(tmp_path / "cache")) for _ in range(3)]
    assert [output(process)[0] for process in racing] == ["4.0"] * 3
    assert run(SMOOTHED) == ["4.0", "loaded"]


def test_an_upgrade_between_import_and_first_call(installed, tmp_path, run):
    assert run(edit(installed) + SMOOTHED, installed) == ["4.0", "compiled"]
    old = entries(tmp_path)
    value, source = run(SMOOTHED, installed)
    assert (value != "4.0", source) == (True, "compiled")
    assert old
    assert not old & entries(tmp_path)


def test_an_upgrade_of_a_zip(installed, tmp_path, run):
    def zipped():
        return shutil.make_archive(tmp_path / "package", "zip", installed)

    assert run(SMOOTHED, zipped()) == ["4.0", "compiled"]
    assert run(SMOOTHED, zipped()) == ["4.0", "loaded"]
    exec(edit(installed))
    assert run(SMOOTHED, zipped())[0] != "4.0"


def test_each_cpu_has_its_own_entries(run):
    assert run(SMOOTHED) == run(SMOOTHED, NUMBA_CPU_NAME="generic") == ["4.0", "compiled"]
    assert run(SMOOTHED) == ["4.0", "loaded"]


def test_damaged_entries_are_replaced(tmp_path, run):
    run(SMOOTHED)
    for damage in (lambda data: data[: len(data) // 2]), (lambda data: data[:999] + data[:998:-1]):
        for path in entries(tmp_path):
            path.write_bytes(damage(path.read_bytes()))
        assert run(SMOOTHED) == ["4.0", "compiled"]
    assert run(SMOOTHED) == ["4.0", "loaded"]


@posix
def test_a_full_disk(tmp_path, run):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    assert run(limit + SMOOTHED) == ["4.0", "compiled"]
    assert not entries(tmp_path)


def test_no_writable_folder(installed):
    blocker = installed / "fastema/__pycache__"
    blocker.touch()  # a file in a folder's place stops even root
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker / "nowhere"))
    assert output(start(SMOOTHED, installed, **homes)) == ["4.0", "compiled"]
    assert not list(installed.rglob("*.nbc"))


def test_a_second_run_compiles_nothing(run):
    code = COUNTING.format("[s.update(1.0) for s in [fe.stream.SMA(2)] * 3][-1]")
    assert [run(code)[1] for _ in range(3)] == ["compiled", "loaded", "loaded"]
