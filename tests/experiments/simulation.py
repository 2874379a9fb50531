"""A lab whose job is a function, and whose clock jumps from one end of a run to the next."""

from types import SimpleNamespace

from segdbg.experiments.budget import Budget
from segdbg.experiments.cures.search import Search
from segdbg.experiments.lab import Lab
from segdbg.experiments.probe.notes import Notes
from segdbg.experiments.room import Room
from segdbg.experiments.trial import Run, Trial
from segdbg.isolation.keeper import Usage
from segdbg.isolation.means import Kind, Means
from segdbg.model.facts import Process
from tests.analysis import builders

SEGV = builders.conclude(builders.crash(builders.segv(8), process=Process(pid=builders.PID, job_argv=["job"])))
LAYER = Means(Kind.LAYER, True, True, True, True, True)
USAGE = Usage(cores=1, memory=1 << 20)
CRASHES = Run(139, True, SEGV, 1, notes=Notes("('started',)\n('reached',)\n"), usage=USAGE)
ENDS_WELL = Run(0, seconds=1, notes=Notes("('started',)\n('reached',)\n('passed',)\n"), usage=USAGE)
SILENT = SimpleNamespace(say=lambda *_: None, begin=lambda *_, **__: None, update=lambda *_: None)


class SimulatedRunner:
    """`job` gets a trial and how many others are running, and returns a `Run`."""

    def __init__(self, job, means):
        self._job, self.means = job, means
        self.now, self.running, self.most_at_once = 0, [], 0

    def start(self, trial, limits):
        def end():
            self.running = [each for each in self.running if each is not handle]
            is_whole = self.now >= handle.ends_at and run.seconds <= limits.seconds
            return run if is_whole else Run(None, seconds=limits.seconds)

        run = self._job(trial._replace(care=max(trial.care, limits.least_care)), limits.at_once - 1)
        handle = Handle(self.now + min(run.seconds, limits.seconds), end)
        self.running.append(handle)
        self.most_at_once = max(self.most_at_once, len(self.running))
        return handle

    def ended(self, handles):
        self.now = max(self.now, min(each.ends_at for each in handles))
        return [each for each in handles if each.ends_at <= self.now]

    def learn(self, refusals):
        return False

    def switch_isolation(self):
        return False


class Handle:
    def __init__(self, ends_at, end):
        self.ends_at, self.end = ends_at, end


def lab_for(job, *, variables=("PYTHONASYNCIODEBUG",), jobs=None, cores=2, budget=600, means=LAYER):
    runner = SimulatedRunner(job, means)
    clocked = type("Clocked", (Budget,), {"elapsed": property(lambda _: runner.now)})(budget, SILENT)
    trial = Trial(["job"], dict.fromkeys(variables, "1"), "/app")
    return Lab(trial, runner, clocked, Room(jobs, cores, 8 << 30), SILENT)


def investigate(lab):
    return Search(lab, SimpleNamespace(variables={}), offline=True, only_plans=False).run()[1]


def is_changed(trial, words):
    return words in " ".join(trial.command)
