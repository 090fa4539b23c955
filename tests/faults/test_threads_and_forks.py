"""Threads, forks and Ctrl-C, under each of Numba's threading layers."""

import pytest

from support.processes import LAYERS, on_layer, run

pytestmark = pytest.mark.parametrize("layer", LAYERS)


def call_from_many_threads():
    import sys
    from concurrent.futures import ThreadPoolExecutor

    import stridewise as sw
    from stridewise import dispatch
    from stridewise_kernels.cpu.threads import threading_layer

    sys.setswitchinterval(1e-5)
    dispatch.MOST_PLANS = 16  # so that plans are also dropped while others use them

    def work(value):
        for size in (3, 40, 301) * 5:
            x = sw.full((size, size), float(value))
            assert (x + x.T).mean().item() == 2 * value
            assert ((x @ x).numpy() == size * value**2).all()
        return value

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(16))) == list(range(16))
    print(threading_layer())


def test_many_threads_can_call_at_once(layer):
    assert run(call_from_many_threads, **on_layer(layer)) == layer


def fork_before_and_after_using_threads():
    import stridewise as sw
    from stridewise_kernels.cpu.threads import threading_layer
    from support.processes import succeeds_when_forked

    def work():
        return (sw.ones(4_000_000) + 1.0).sum().item() == 8_000_000

    assert succeeds_when_forked(work)
    assert work()
    x = sw.ones(4_000_000)
    assert succeeds_when_forked(lambda: x.add_(1.0).all() and work() and succeeds_when_forked(work))
    assert x.sum().item() == x.size, "the child wrote to its parent's memory"
    print(threading_layer())


def test_a_forked_child_works_before_and_after_its_parent_used_threads(layer):
    assert run(fork_before_and_after_using_threads, **on_layer(layer)) == layer


def fork_while_another_thread_is_busy():
    import threading

    import stridewise as sw
    from stridewise_kernels.jit import compiler
    from support.processes import succeeds_when_forked

    sw.set_num_threads(2)
    x, is_compiling, stop = sw.ones(1_000_000), threading.Event(), threading.Event()
    compile_object = compiler.compile_object
    compiler.compile_object = lambda *arguments: is_compiling.set() or compile_object(*arguments)

    def compile_then_run():
        while not stop.is_set():
            x - x

    thread = threading.Thread(target=compile_then_run, daemon=True)
    thread.start()
    is_compiling.wait()
    for _ in range(3):
        assert succeeds_when_forked(lambda: (x * x).numpy().all())
    stop.set()
    thread.join()
    print("done")


def test_a_fork_during_another_threads_compile_or_launch_works(layer, tmp_path):
    assert run(fork_while_another_thread_is_busy, STRIDEWISE_CACHE_DIR=tmp_path, **on_layer(layer)) == "done"


def start_threads_then_look_at_settings():
    import multiprocessing

    import numba

    import stridewise as sw
    from stridewise_kernels.cpu.threads import threading_layer

    sw.set_num_threads(2)
    threading_layer()
    numba.set_num_threads(1)
    sw.ones(4_000_000).sum()
    print(multiprocessing.get_start_method(allow_none=True), numba.get_num_threads())


def test_the_start_method_and_numbas_thread_count_are_left_alone(layer):
    assert run(start_threads_then_look_at_settings, **on_layer(layer)) == "None 1"


def interrupt_endless_ops():
    import os
    import signal
    import threading

    import stridewise as sw
    from stridewise import dispatch

    signal.signal(signal.SIGINT, signal.default_int_handler)
    one = sw.ones(1)

    def interrupt_once_compiled(call, proceed):
        call.bind()
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        return proceed()

    # Each would take many minutes.
    for op, operands in [
        (sw.sum, [one.expand(2**44)]),
        (sw.matmul, [one.expand(4096, 2**22), one.expand(2**22, 4096)]),
    ]:
        sw.ones(4_000_000).sum()
        try:
            with dispatch.hook(interrupt_once_compiled):
                op(*operands)
        except KeyboardInterrupt:
            print(int(sw.ones(4_000_000).sum()))


def test_ctrl_c_reaches_a_long_op_and_later_ops_work(layer):
    assert run(interrupt_endless_ops, **on_layer(layer)).split() == ["4000000"] * 2


def exit_while_a_daemon_thread_computes():
    import threading

    import stridewise as sw

    x, has_begun = sw.ones(4_000_000), threading.Event()

    def work():
        while True:
            x.sum()
            has_begun.set()

    threading.Thread(target=work, daemon=True).start()
    print(has_begun.wait())


def test_the_process_can_exit_while_a_daemon_thread_computes(layer):
    assert run(exit_while_a_daemon_thread_computes, **on_layer(layer)) == "True"


def launch_within_a_burst():
    import stridewise as sw
    from stridewise_kernels.cpu import entry, threads

    sw.set_num_threads(2)
    x, asked = sw.ones(1_000_000), []
    threads.threading_layer()
    x + x
    words, job_for, future = threads._team.job.words, threads._team.job_for, entry.clock() + 10**12
    threads._team.job_for = lambda *arguments: asked.append(None) or job_for(*arguments)

    def launch(credit):
        asked.clear()
        words[entry.LAST_SHARED], words[entry.PAUSED_UNTIL], words[entry.LEAST_TIME] = future, 0, 0
        words[entry.CREDIT], words[entry.TIME_SAVED] = credit, credit
        assert (x + x).numpy().sum() == 2_000_000
        print("shared" if words[entry.LAST_SHARED] != future else "alone", len(asked))

    launch(0)
    launch(-2 * entry.MOST_DEBT)
    with threads._team.lock:
        launch(0)
    threads.leave_team_to_others()
    launch(0)


def test_a_burst_skips_python_unless_it_has_stalled_or_the_workers_are_not_for_it(layer):
    lines = run(launch_within_a_burst, **on_layer(layer)).splitlines()
    assert lines == ["shared 0", "alone 1", "alone 0", "alone 0"]
