"""A child process for the parts of the check. A fault on a GPU spoils its process, and a kernel can hang."""

import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, TypeVar

Answer = TypeVar("Answer")

_SECONDS_TO_DIE = 5


class Failed(Exception):
    """The work raised, or its process ended."""


class Unavailable(Exception):
    """The work needs a package that is not installed."""


class Worker:
    """Starts when it is given work. After a failure the next work gets a fresh process."""

    def __init__(self) -> None:
        self._child: tuple[subprocess.Popen[bytes], Any] | None = None

    def _start(self) -> tuple[subprocess.Popen[bytes], Any]:
        # In a child of `multiprocessing`, our CPU kernels would not use their fastest threads.
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", f"import {__name__} as w; w.serve({theirs.fileno()})"]
            return subprocess.Popen(command, pass_fds=[theirs.fileno()]), ours

    def call(self, work: Callable[[], Answer], seconds: float) -> Answer:
        """The work and its answer are pickled. Raises `Failed`, `Unavailable` or `TimeoutError`."""
        process, pipe = self._child = self._child or self._start()
        try:
            pipe.send(work)
            outcome = pipe.recv() if pipe.poll(seconds) else TimeoutError(f"no answer in {seconds:.0f} s")
        except (EOFError, ConnectionError):
            outcome = Failed(f"its process ended with status {process.wait()}")
        if isinstance(outcome, Failed | TimeoutError):
            self.stop()
        if isinstance(outcome, Exception):
            raise outcome
        answer: Answer = outcome
        return answer

    def stop(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            process.kill()
            pipe.close()
            with suppress(subprocess.TimeoutExpired):  # it may be stuck in the driver
                process.wait(_SECONDS_TO_DIE)


def _outcome_of(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except ModuleNotFoundError as error:
        return Unavailable(f"{error.name} is not installed")
    except Exception as error:
        traceback.print_exc()
        return Failed(f"raised {type(error).__name__}: {error}")


def serve(handle: int) -> None:
    with suppress(EOFError, KeyboardInterrupt), Connection(handle) as pipe:
        while True:
            pipe.send(_outcome_of(pipe.recv()))
