"""Runs code in a new Python, where `x` is a long series and `right()` checks an average of it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fastema as fe

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or mprotect")
PACKAGE = Path(fe.__file__).parent
PRELUDE = """
import os, sys, threading
import numpy as np
import fastema as fe
fe.set_num_threads(4)
x = np.arange(600_000.0)
def right():
    return (fe.sma(x, 3)[2:].round(6) == x[1:-1]).all()
"""


def start(code, root=PACKAGE.parent, cwd=None, **environment):
    """`root` is the folder or zip file to import fastema from."""
    command = [sys.executable, "-P", "-c", PRELUDE + textwrap.dedent(code)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(root)} | environment
    return subprocess.Popen(command, cwd=cwd, env=environment, **pipes)


def output(process):
    try:
        printed, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return printed.split()
