"""Carry out a job of one seed: in this process, with spawned workers, or as one of torchrun's."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from okulo.config.job import Job
from okulo.core import machine, seeding
from okulo.core.envs import Envs
from okulo.core.signals import Stop
from okulo.core.spec import resolve
from okulo.core.trainer import Context, Trainer, initialising
from okulo.core.workers import Workers
from okulo.launch import distributed
from okulo.storage import checkpoints, loading, pretrained
from okulo.storage.checkpoints import Checkpoint
from okulo.storage.folder import FolderLock
from okulo.training import contract
from okulo.training.loop import Loop
from okulo.training.progress import Report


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
            # They need only know that there is a callback, which may not be picklable.
            theirs = replace(job, callback=job.callback and job.callback._replace(function=lambda *_: None))
            workers = stack.enter_context(
                distributed.spawned(settings.workers, settings.device, patience, _follow, theirs, path)
            )
        else:
            workers = Workers()
        return _train(workers, job, path, lock, report, stop)


@contextlib.contextmanager
def built(job: Job, workers: Workers, checkpoint: Checkpoint | None) -> Iterator[tuple[Trainer, Envs]]:
    """A trainer that is new, or ready to restore `checkpoint`, with its envs open and torch set up."""
    config = job.config
    settings = job.config.run
    device = torch.device(machine.device_for(settings.device, workers.local_rank))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    seed = seeding.derive(settings.seed, "envs", workers.rank)
    with (
        machine.torch_for_run(settings.threads),
        contextlib.closing(job.source.for_training(seed, workers.rank, workers.size)) as envs,
    ):
        method = loading.method_of(config, lambda: checkpoint)
        context = Context(
            envs=envs,
            seed=settings.seed,
            total_steps=settings.steps,
            device=device,
            workers=workers,
            encoder=job.encoder,
            pretrained=lambda: pretrained.read_all(config),
            resuming=checkpoint is not None,
            loss_terms=[
                contract.checked_loss_term(resolve(x.loss_term)) for x in config.add_ons if x.loss_term
            ],
            compiles=settings.compile == "on",
        )
        with initialising(settings.seed, "trainer"):
            trainer = resolve(method.trainer)(config.agent, context)
        yield contract.checked_trainer(trainer, method, config.agent, context), envs


def dry_run(job: Job) -> None:
    """Whatever a copy or member would refuse is refused before a folder is made."""
    with built(job.with_values(device="cpu", compile="off"), Workers(), None):
        pass


def _train(
    workers: Workers, job: Job, path: Path, lock: FolderLock | None, report: Report, stop: Stop
) -> int:
    checkpoint = workers.gather(checkpoints.newest(path) if lock else None)[0]
    with built(job, workers, checkpoint) as (trainer, envs):
        loop = Loop(job, trainer, envs, workers, checkpoint)
        if lock:
            lock.begin()
            if checkpoint is None:
                checkpoints.expect_first(path)
            (path / "media").mkdir(exist_ok=True)
        return loop.run(path, report, stop)


def _follow(workers: Workers, job: Job, path: Path) -> None:
    _train(workers, job, path, None, lambda status: None, Stop())
