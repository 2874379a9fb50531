from segdbg.linux import cgroup


def test_each_rise_explains_one_death(monkeypatch):
    counts = iter([4, 4, 6, 6, 6, None])
    monkeypatch.setattr(cgroup, "oom_kill_count", lambda pid: next(counts))
    counter = cgroup.OomCounter(1)
    assert [counter.claim() for _ in range(5)] == [False, True, True, False, None]


def test_an_old_kill_of_another_program_explains_nothing(monkeypatch):
    counts = iter([4, 5, 5, 5])
    monkeypatch.setattr(cgroup, "oom_kill_count", lambda pid: next(counts))
    monkeypatch.setattr(cgroup, "SAMPLE_INTERVAL", 0)
    counter = cgroup.OomCounter(1)
    counter.forget_old_kills()
    counter.forget_old_kills()
    assert counter.claim() is False
