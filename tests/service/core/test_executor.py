import asyncio
import threading

import pytest

from service.core import executor


class FakeClock:
    """Replaces `time`. Other threads do `backlog` seconds of work while the executor sleeps."""

    def __init__(self, backlog):
        self.backlog, self.now, self.cpu_seconds, self.sleep_seconds = backlog, 0.0, 0.0, 0.0

    def monotonic(self):
        return self.now

    def process_time(self):
        return self.cpu_seconds

    def sleep(self, seconds):
        self.now += seconds
        self.sleep_seconds += seconds
        self.cpu_seconds = min(self.backlog, self.cpu_seconds + seconds)

    def simulate_job(self):
        self.now += 0.125


@pytest.mark.parametrize(("backlog", "sleep_seconds"), [(0, 0.016), (0.1, 0.114), (60, 0.5)])
def test_executor_pause_is_bounded_by_half_of_work_time(monkeypatch, backlog, sleep_seconds):
    clock = FakeClock(backlog)
    monkeypatch.setattr(executor, "time", clock)

    async def run_jobs():
        thread = executor.ThrottledExecutor("test")
        await asyncio.gather(*(thread.run_job(clock.simulate_job) for _ in range(9)))

    asyncio.run(run_jobs())
    assert clock.sleep_seconds == pytest.approx(sleep_seconds, abs=0.005)


def test_large_job_does_not_block_a_smaller_one():
    executors, release = executor.ExecutorPool(), threading.Event()

    async def run_jobs():
        large_job = executors.run_job(lambda: release.wait(60), executor.LARGE_REQUEST_BYTES + 1)
        assert await executors.run_job(lambda: "done", executor.LARGE_REQUEST_BYTES) == "done"
        assert not large_job.done()
        release.set()
        await large_job

    asyncio.run(run_jobs())


def test_backlog_is_reported_while_jobs_have_queued_for_long(monkeypatch):
    clock, executors, release = FakeClock(0), executor.ExecutorPool(), threading.Event()
    monkeypatch.setattr(executor, "time", clock)

    async def run_jobs():
        jobs = [release.wait, executors.has_backlog, *[clock.simulate_job] * 5, executors.has_backlog]
        futures = [executors.run_job(job, 1) for job in jobs]
        release.set()
        return await asyncio.gather(*futures)

    _, first, *_, last = asyncio.run(run_jobs())
    assert (first, last, executors.has_backlog()) == (False, True, False)
