"""The pool behind builds, copies and the OpenGL ES context."""

import threading
from concurrent.futures import CancelledError

import pytest

from cldnn.runtime.thread_pool import ThreadPool


def test_results_come_in_order_and_failures_are_raised():
    with ThreadPool(3) as pool:
        assert list(pool.map(pow, range(9), [2] * 9)) == [n * n for n in range(9)]
        with pytest.raises(ZeroDivisionError):
            pool.submit(divmod, 1, 0).result()


def test_shutting_down_can_cancel_what_has_not_begun():
    pool, may_end = ThreadPool(1), threading.Event()
    pool.submit(may_end.wait, 60)
    waiting = pool.submit(int)
    pool.shutdown(wait=False, cancel_futures=True)
    may_end.set()
    with pytest.raises(CancelledError):
        waiting.result(60)


def test_every_thread_ends_after_an_interrupted_start(monkeypatch):
    started, start = [], threading.Thread.start

    def interrupting_the_second(thread):
        start(thread)
        started.append(thread)
        if len(started) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupting_the_second)
    pool = ThreadPool(2)
    with pytest.raises(KeyboardInterrupt):
        pool.map(int, "12")
    pool.shutdown(wait=False)
    for thread in started:
        thread.join(10)
    assert [thread.is_alive() for thread in started] == [False, False]
