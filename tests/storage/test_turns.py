"""How the agent's downloads share it."""

import asyncio

import pytest

from serving.storage.errors import Abandoned
from serving.trained_model.model_list import ListedModel
from serving.trained_model.puller import downloads
from serving.trained_model.puller.failure import Failure
from serving.trained_model.puller.store import Store
from tests.harness.downloads import files_in
from tests.harness.waiting import eventually


def stage(queue, uri, abandoned=None):
    return asyncio.create_task(queue.stage("m", ListedModel(uri, "sklearn", "1Mi"), abandoned or asyncio.Event()))


async def test_stalled_downloads_hold_up_no_other_and_end_with_their_models(tmp_path, file_server, monkeypatch):
    monkeypatch.setattr(downloads, "_STILL_SECONDS", 0.01)
    monkeypatch.setattr("serving.storage.reading.TIMEOUT", None)
    queue, deleted = downloads.Downloads(Store(tmp_path), parallel=2), asyncio.Event()
    file_server.hold(stuck := file_server.put("stuck.bin", b"1"))
    stalled = [stage(queue, stuck, deleted) for _ in range(5)]

    staging = await stage(queue, file_server.put("m.bin", b"weights"))
    assert files_in(staging.path)["m.bin"] == b"weights"
    assert not any(task.done() for task in stalled)

    staging.close()
    deleted.set()
    assert {type(each) for each in await asyncio.gather(*stalled, return_exceptions=True)} == {Abandoned}
    await eventually(lambda: not list(tmp_path.iterdir()))


async def test_the_agents_own_files_are_no_model(tmp_path):
    with pytest.raises(Failure, match="no local path"):
        await stage(downloads.Downloads(Store(tmp_path), parallel=1), f"file://{tmp_path}")
