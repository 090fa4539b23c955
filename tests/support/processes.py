"""Runs a function in a fresh interpreter, where a crash or a hang can't take the test run with it."""

import inspect
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

LAYERS = ["omp", "workqueue"]
_TIMEOUT_SECONDS = 300


def start(function, *arguments, **environment):
    """Only the function's source travels, so it does its own imports. A variable given as None is unset."""
    source = f"{textwrap.dedent(inspect.getsource(function))}\n{function.__name__}(*{arguments!r})"
    variables = os.environ | environment
    paths = [variables.get("PYTHONPATH"), str(Path(__file__).parents[1])]
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", source],
        env={name: str(value) for name, value in variables.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    """What the process printed, once it has ended well."""
    try:
        output, errors = process.communicate(timeout=_TIMEOUT_SECONDS)
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)  # with any child that it forked
        process.communicate()
        raise
    assert process.returncode == 0, f"exit status {process.returncode}\n{output[-2000:]}\n{errors}"
    return output.strip()


def run(function, *arguments, **environment):
    return finish(start(function, *arguments, **environment))


def on_layer(layer):
    """The environment for two threads under one of Numba's layers, however many cores there are."""
    return {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": 2}


def succeeds_when_forked(function):
    """Whether the function returns something true in a forked child."""
    child = os.fork()
    if not child:
        status = 1
        try:
            status = 0 if function() else 2
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0
