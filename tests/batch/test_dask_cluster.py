"""Worker loss and task distribution on a loopback Dask cluster."""

import contextlib
import dataclasses
import functools
import os
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin, WorkerPlugin, get_worker

import tomo_scmd as tomo
from tests.support.ground_truth import make_angles, project_rod_phantom
from tomo_scmd.backends import gpu
from tomo_scmd.batch.executors import open_executor

TIMEOUT_S = 180
"""Turns a deadlock into a failure."""
CLUSTER_OPTIONS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
GEOMETRY = tomo.ParallelBeam(make_angles(24), 24)
SETTINGS = {"method": "fbp", "slab": 4}


def call_with_timeout(function):
    future = Future()

    def call_function():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call_function, daemon=True).start()
    return future.result(TIMEOUT_S)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class EmptySlab:
    def crop_voxel_arrays(self):
        return self


@dataclasses.dataclass
class FunctionTask:
    """A task that calls `run` instead of solving a slab."""

    run: object
    slab: EmptySlab = dataclasses.field(default_factory=EmptySlab)


def run_functions(client, functions, on_task_done=lambda: None):
    tasks = list(map(FunctionTask, functions))
    with open_executor(client, print) as executor:
        call_with_timeout(lambda: executor.run_tasks(tasks, on_task_done))


class KillOnWorkerTransition(WorkerPlugin):
    """Kills the first worker on which a task whose key starts with `prefix` enters `state`."""

    def __init__(self, prefix, state, marker_path):
        self.prefix, self.state, self.marker_path = prefix, state, marker_path

    def transition(self, key, start, finish, **kwargs):
        if key.startswith(self.prefix) and finish == self.state:
            try:
                self.marker_path.touch(exist_ok=False)
            except FileExistsError:
                return
            psutil.Process().kill()


class KillOnSchedulerTransition(SchedulerPlugin):
    """Kills the worker of the first such task, before the client is told of the transition."""

    def __init__(self, prefix, state, marker_path, scheduler, pids):
        self.prefix, self.state, self.marker_path = prefix, state, marker_path
        self.scheduler, self.pids = scheduler, pids

    def transition(self, key, start, finish, *args, **kwargs):
        if key.startswith(self.prefix) and finish == self.state and not self.marker_path.exists():
            task = self.scheduler.tasks[key]
            (worker,) = task.who_has or [task.processing_on]
            self.marker_path.touch()
            psutil.Process(self.pids[worker.address]).kill()


@pytest.fixture(scope="module")
def client():
    """A client of one worker process, which its nanny restarts."""
    with (
        # LocalCluster would close a nanny whose worker is absent 15 s after any earlier loss.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=1, threads_per_worker=1, **CLUSTER_OPTIONS) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("prefix", "observer", "state"),
    [
        ("slab", "scheduler", "processing"),
        ("slab", "worker", "ready"),
        ("slab", "worker", "executing"),
        ("slab", "worker", "memory"),
        ("slab", "scheduler", "memory"),
        ("call", "worker", "executing"),
        ("call", "scheduler", "memory"),
    ],
)
def test_run_survives_worker_kill(client, tmp_path, prefix, observer, state):
    scan, marker_path = tomo.Scan(project_rod_phantom(GEOMETRY, 12), GEOMETRY), tmp_path / "killed"
    reconstruct = functools.partial(tomo.reconstruct, scan, **SETTINGS)
    expected_image = reconstruct(output=tmp_path / "local.npy").image[:]
    client.wait_for_workers(1, TIMEOUT_S)
    scheduler, stages = client.cluster.scheduler, []
    if observer == "worker":
        client.register_plugin(KillOnWorkerTransition(prefix, state, marker_path))
    else:
        pids = client.run(os.getpid)
        scheduler.add_plugin(KillOnSchedulerTransition(prefix, state, marker_path, scheduler, pids))
    result = call_with_timeout(
        lambda: reconstruct(output=tmp_path / "a.npy", scheduler=client, progress=stages.append)
    )
    assert marker_path.exists()
    assert [stage.done for stage in stages if stage.total] == [0, 1, 2, 3]
    np.testing.assert_array_equal(result.image[:], expected_image)


def test_task_that_kills_every_worker_is_reported(client, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    with pytest.raises(tomo.TomoError, match="died on one slab"):
        run_functions(client, [functools.partial(os._exit, 1)])


def raise_input_error():
    raise tomo.InputError("invalid slab")


def test_task_error_propagates_to_the_caller(client):
    with pytest.raises(tomo.InputError, match="invalid slab"):
        run_functions(client, [raise_input_error])


def record_and_wait(directory: Path, index: int):
    """Record the worker and its GPU index, and block until a second task has started."""
    (directory / str(index)).write_text(f"{get_worker().address} {gpu.assigned_index.get()}")
    wait_until(lambda: len(list(directory.iterdir())) > 1)


def test_late_worker_gets_a_task_and_its_own_gpu(tmp_path, monkeypatch):
    """The first worker has a thread for every task, so Dask would not steal any from it."""
    # Both workers are in this process, and would share the per-process lock.
    monkeypatch.setattr(
        "tomo_scmd.batch.executors.dask_cluster._worker_lock", contextlib.nullcontext()
    )
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=8, processes=False, protocol="tcp", **CLUSTER_OPTIONS
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):

        def add_worker():
            wait_until((tmp_path / "0").exists)
            cluster.scale(2)

        threading.Thread(target=add_worker, daemon=True).start()
        run_functions(client, [functools.partial(record_and_wait, tmp_path, k) for k in range(4)])
    first, second = ((tmp_path / name).read_text().split() for name in "01")
    assert first[0] != second[0]
    assert (first[1], second[1]) == ("0", "1")
