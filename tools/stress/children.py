"""Runs each case in a forked child, so that a crash or a limit ends that case alone."""

import os
import re
import signal
import traceback


def in_children(check, cases, only):
    """Gives the faults. `check(case)` returns a line to print, or raises."""
    import stridewise_kernels.jit.compiler  # noqa: F401 (so that each child need not import Numba)

    for name, case in cases.items():
        if not re.search(only, name):
            continue
        if not (child := os.fork()):
            status = 1
            try:
                print(f"{name}: {check(case)}")
                status = 0
            except BaseException:
                traceback.print_exc(-4)
            finally:
                os._exit(status)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            yield f"{name}: {signal.strsignal(-status) if status < 0 else 'see above'}"
