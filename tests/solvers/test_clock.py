import time

from numba.core.compiler_lock import global_compiler_lock

from beliefkit.solvers.clock import Clock


def test_time_stands_still_while_numba_compiles_or_loads():
    with global_compiler_lock:
        clock = Clock(0.01)
        alarm = clock.alarm()
        with global_compiler_lock:
            time.sleep(0.02)
        time.sleep(0.02)
        assert (clock.elapsed(), alarm[0]) == (0, 0)
    for _ in range(1000):
        if alarm[0]:
            break
        time.sleep(0.01)
    assert alarm[0]
    assert clock.expired()


def test_stopping_a_clock_stops_its_shares():
    clock = Clock()
    share = clock.share(1000)
    assert not share.expired()
    clock.stop()
    assert share.expired()
    assert share.alarm()[0]
