import signal

from gpufleet.images.agent import jobs, processes


def test_a_program_with_a_shell_open_is_signalled_before_its_own_workers(monkeypatch):
    def process(pid, parent, name, ignored=0, caught=1 << signal.SIGTERM - 1):
        return processes.Process(pid, parent, pid, pid, 0, 0, ignored, caught, name, [name])

    trainer = process(2, 1, "trainer")
    trainer.children += [process(3, 2, "rank"), process(4, 2, "bash", ignored=1 << signal.SIGTTOU - 1)]
    signalled = []
    monkeypatch.setattr(processes, "read", lambda _root: [trainer])
    monkeypatch.setattr(processes.Process, "pipes", lambda *_: set())
    monkeypatch.setattr(jobs, "_terminate", signalled.append)

    jobs.Jobs(1, keep_sessions=False).advance()

    assert signalled == [trainer.pid]
