"""Carry out a job of one seed: in this process, with spawned workers, or as one of torchrun's."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from okulo.config.job import Job
from okulo.core import devices, machine, seeding
from okulo.core.callback import Callback
from okulo.core.envs import Envs
from okulo.core.signals import Stop
from okulo.core.spec import resolve
from okulo.core.trainer import Context, Trainer, initialising
from okulo.core.workers import Workers
from okulo.envs.wrappers import Hooked
from okulo.launch import distributed
from okulo.storage import checkpoints, loading, pretrained
from okulo.storage.checkpoints import Checkpoint
from okulo.storage.folder import FolderLock
from okulo.training import compiling, contract
from okulo.training.fine_tuning import StartingPoint
from okulo.training.loop import Loop
from okulo.training.progress import Report
from okulo.training.viewer import Viewer


def launch(job: Job, path: Path, report: Report, stop: Stop) -> int:
    """Returns 0 when the run is finished, or the signal that stopped it."""
    settings = job.config.run
    patience = job.config.envs.hang_seconds
    with contextlib.ExitStack() as stack:
        lock = None
        if not distributed.is_follower():
            lock = stack.enter_context(contextlib.closing(FolderLock(path, job.config)))
        if distributed.torchrun_size():
            workers = stack.enter_context(distributed.joined_by_torchrun(settings.device, patience))
        elif settings.workers > 1:
            # They need only know that there are callbacks, which may not be picklable.
            theirs = replace(job, callback=job.callback and job.callback._replace(function=lambda *_: None))
            theirs = replace(theirs, callbacks=[Callback() for _ in job.callbacks], shows_training=False)
            workers = stack.enter_context(
                distributed.spawned(settings.workers, settings.device, patience, _follow, theirs, path)
            )
        else:
            workers = Workers()
        return _train(workers, job, path, lock, report, stop)


@contextlib.contextmanager
def built(
    job: Job, workers: Workers, checkpoint: Checkpoint | None, on_step: Callable[[], None] | None = None
) -> Iterator[tuple[Trainer, Envs]]:
    """A trainer that is new, or ready to restore `checkpoint`, with its envs open and torch set up."""
    config = job.config
    settings = job.config.run
    device = torch.device(devices.device_for(settings.device, workers.local_rank))
    seed = seeding.derive(settings.seed, "envs", workers.rank)
    with (
        machine.torch_for_run(settings.threads),
        devices.using(device),
        contextlib.closing(job.source.for_training(seed, workers.rank, workers.size)) as envs,
    ):
        envs = Hooked(envs, on_step) if on_step else envs
        method = loading.method_of(config, lambda: checkpoint)
        start = StartingPoint.of(job, envs) if settings.init_from and not checkpoint else None
        if start:
            start.prepare(job, envs)
        workload = resolve(method.workload)(config.agent, envs.spaces, envs.num_envs)
        context = Context(
            envs=envs,
            seed=settings.seed,
            total_steps=settings.steps,
            device=device,
            device_share=job.device_share,
            workers=workers,
            encoder=job.encoder,
            pretrained=lambda: pretrained.read_all(config),
            resuming=checkpoint is not None,
            loss_terms=[
                contract.checked_loss_term(resolve(x.loss_term)) for x in config.add_ons if x.loss_term
            ],
            compiles=settings.compile == "on",
            captures=compiling.can_capture(job, workload),
            is_fine_tuning=bool(settings.init_from),
        )
        with initialising(settings.seed, "trainer"):
            trainer = resolve(method.trainer)(config.agent, context)
        if start:
            start.load_into(trainer)
        yield contract.checked_trainer(trainer, method, config.agent, context), envs


def dry_run(job: Job) -> None:
    """Whatever a copy or member would refuse is refused before a folder is made."""
    with built(job.with_values(device="cpu", compile="off"), Workers(), None):
        pass


def _train(
    workers: Workers, job: Job, path: Path, lock: FolderLock | None, report: Report, stop: Stop
) -> int:
    is_first = True
    while True:
        checkpoint = workers.gather(checkpoints.newest(path) if lock else None)[0]
        if checkpoint and job.config.run.changes:
            job = replace(job, config=job.config.after_changes(checkpoint.about_policy()["changes"]))
        viewer = Viewer() if job.shows_training and workers.rank == 0 else None
        with contextlib.ExitStack() as stack:
            trainer, envs = stack.enter_context(
                built(job, workers, checkpoint, viewer.advance if viewer else None)
            )
            loop = Loop(job, trainer, envs, workers, checkpoint)
            if viewer:
                stack.enter_context(viewer.watching(job, trainer, envs))
            if lock and is_first:
                lock.begin()
                if checkpoint is None:
                    checkpoints.expect_first(path)
                (path / "media").mkdir(exist_ok=True)
            signal = loop.run(path, report, stop)
        if signal or not loop.needs_new_trainer:
            return signal
        is_first = False
        del trainer, loop  # or two replay buffers would be held at once


def _follow(workers: Workers, job: Job, path: Path) -> None:
    _train(workers, job, path, None, lambda status: None, Stop())
