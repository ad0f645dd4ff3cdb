"""The task that works on one model outlives whatever goes wrong in an attempt."""

from serving.trained_model.agent_report import State
from serving.trained_model.model_list import Entry, ListedModel
from serving.trained_model.puller.downloads import Downloads
from serving.trained_model.puller.loader import Loader
from serving.trained_model.puller.memory import Memory
from serving.trained_model.puller.model import Dependencies, Model
from serving.trained_model.puller.store import Store
from tests.harness.waiting import eventually


class FailsOnce:
    """A repository whose every operation fails at first, with an error that nobody expects."""

    reports_readiness = True

    def __init__(self):
        self.tried = set()

    async def wait_listening(self):
        pass

    async def memory_used(self, collect):
        return None

    async def load(self, name):
        self.attempt("load")

    async def unload(self, name):
        self.attempt("unload")

    def attempt(self, operation):
        if operation not in self.tried:
            self.tried.add(operation)
            raise RuntimeError("a library's fault")


async def test_an_unexpected_error_is_reported_and_the_work_is_tried_again(tmp_path, file_server):
    store, attempts = Store(tmp_path), []

    def note(model):
        attempts.append((model.report(), (tmp_path / "iris").exists()))

    model = Model("iris", Dependencies(store, Loader(FailsOnce(), Memory(0)), Downloads(store, 1), note))
    model.want(Entry("iris", ListedModel(file_server.model(1), "sklearn", "1Mi")))
    await eventually(lambda: len(attempts) == 2)
    assert [(report.state, report.message, installed) for report, installed in attempts] == [
        (State.LOAD_FAILED, "cannot load: a library's fault", False),
        (State.LOADED, "", True),
    ]

    model.want(None)
    await eventually(lambda: model.is_gone)
    assert attempts[2:] == [(None, True), (None, False)]
