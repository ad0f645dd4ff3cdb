import pytest

from salver.manager.health import StallCheck
from salver.manager.options import Options
from serving.kube.controller import Controller, Outcome
from serving.kube.objects import Key
from serving.kube.workqueue import WorkQueue

# Each step is a second and what happens then. The limits are 10 s of inactivity, 15 s of failure and 20 s at start.
TIMELINES = {
    "a standby": ([(0, "add")], 100, None),
    "an idle leader": ([(0, "lead")], 100, None),
    "a bad object that waits for its retry": ([(0, "lead"), (1, Outcome.ERROR)], 100, None),
    "work that has only just come": ([(0, "lead"), (95, "add")], 100, None),
    "work that piled up before the election": ([(0, "add"), (95, "lead")], 100, None),
    "a long queue that moves": ([(0, "lead"), (0, "add"), (95, Outcome.SUCCESS)], 100, None),
    "stuck workers": ([(0, "lead"), (0, "add")], 11, "no reconcile has ended for 10s"),
    "failures at start": ([(0, "lead"), (0, "add"), (16, Outcome.ERROR)], 17, None),
    "only failures since the start": ([(0, "lead"), (0, "add"), (20, Outcome.ERROR)], 21, "has succeeded for 20s"),
    "only failures of late": (
        [(0, "lead"), (0, "add"), (1, Outcome.SUCCESS), (16, Outcome.ERROR)],
        17,
        "has succeeded for 15s",
    ),
}


@pytest.mark.parametrize(("steps", "end", "reason"), TIMELINES.values(), ids=list(TIMELINES))
def test_liveness(steps, end, reason):
    clock = [0]
    controller = Controller("test", None)
    controller.queue = WorkQueue(lambda: clock[0])
    limits = Options(max_inactivity=10, max_failing_time=15, max_startup_time=20)
    progress = StallCheck(controller, limits, lambda: clock[0])
    for clock[0], step in steps:
        if step == "add":
            controller.enqueue(Key("n", "a"))
        elif step == "lead":
            progress.start()
        else:
            for observer in controller.observers:
                observer(None, step)
    clock[0] = end
    assert progress.check() is None if reason is None else reason in progress.check()
