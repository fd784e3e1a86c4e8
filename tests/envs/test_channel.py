from concurrent.futures import ThreadPoolExecutor

import pytest

from tenon.envs.workers import channel
from tenon.envs.workers.channel import Channel, message_counts
from tenon.processes import SPAWN


@pytest.fixture
def ends():
    pipe, counts = SPAWN.Pipe(), message_counts()
    yield Channel(pipe[0], counts, is_parent=True), Channel(pipe[1], counts, is_parent=False), pipe
    for end in pipe:
        end.close()


def test_messages_of_any_size_arrive_in_order(ends):
    parent, child, _ = ends
    messages = [bytes([n]) * size for n, size in enumerate([1, 2**22, 3, 2**16, 0] * 20)]
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: [child.send(child.receive()) for _ in messages])
        for message in messages:
            parent.send(message)
            assert parent.receive(30) == message
    assert parent.receive(0) is None


def test_a_closed_pipe_ends_the_wait(ends):
    _, child, pipe = ends
    pipe[0].close()
    with pytest.raises(EOFError):
        child.receive()


def test_it_seldom_spins_where_messages_come_late_and_again_once_they_come_soon(ends, monkeypatch):
    parent, child, _ = ends
    readings = iter(range(10**6))
    monkeypatch.setattr(channel, "time", type("Clock", (), {"perf_counter": readings.__next__}))

    def spins_in(waits, has_come):
        before = next(readings)
        for _ in range(waits):
            if has_come:
                child.send(b"x")
            assert parent.receive(0) == (b"x" if has_come else None)
        # A spin reads the clock as it begins, and once more if it runs out.
        return (next(readings) - before - 1) / (1 if has_come else 2)

    assert spins_in(2000, has_come=False) <= 16
    assert spins_in(1000, has_come=True) >= 800
