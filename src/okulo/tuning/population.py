"""Drive a population. Each member is an ordinary run, which the one loop trains a round at a time."""

import contextlib
import math
import statistics
import time
from dataclasses import replace
from pathlib import Path

from okulo.config import config_file
from okulo.config.job import Job, TrainBudget
from okulo.core import machine, seeding
from okulo.core.errors import UsageError, warn
from okulo.core.signals import Stop
from okulo.evaluation import saved, scoring
from okulo.launch.executors import Executor
from okulo.launch.single import dry_run
from okulo.storage import folder, loading, transfer
from okulo.storage.files import write_durably
from okulo.storage.journal import JOURNAL, Entry, Journal
from okulo.storage.metrics import MetricsLog
from okulo.storage.run_progress import RunProgress, progress_of
from okulo.training.progress import ProgressLine, Report
from okulo.tuning import lineage, schedule
from okulo.tuning.tuner import Result, Tuner, ranking

SEEDS_APART = 10_000
_SECONDS_BETWEEN_PICTURES = 60


def launch_population(job: Job, path: Path, executor: Executor, report: Report, stop: Stop) -> int:
    """Returns 0 when the members are finished, or the signal that stopped them."""
    with contextlib.closing(folder.FolderLock(path, job.config)) as lock:
        population = _Population(job, path)
        lock.begin()
        population.run(executor, report, stop)
    return stop.signal


def inherit(donor: Path, recipient: Path, job: Job) -> None:
    """The recipient is to go on from all that the donor has learned, with the settings of `job`."""
    transfer.clone(donor, recipient)
    write_durably(recipient / folder.CONFIG, config_file.as_toml(job.config).encode())


class _Population:
    """Each step is written to the journal before it is taken, and can be taken twice."""

    def __init__(self, job: Job, path: Path) -> None:
        assert job.config.tuning
        self._job = job
        self._path = path
        self._settings = job.config.tuning
        self._members = range(self._settings.population)
        seed = job.config.run.seed
        self._paths = [folder.member_path(path, member) for member in self._members]
        self._budget = [job.config.run.steps, sum(job.config.stops.values())]
        self._max_seconds = self._settings.max_seconds or math.inf
        self._tuner = Tuner(self._settings, seed)
        if journal := Journal.read(path):
            self._journal = journal
            self._tuner.load_state_dict(journal.tuner)
            self._check_members()
        elif self._paths[0].parent.exists():
            raise UsageError(
                f"{path} has lost its {JOURNAL}. Each folder in its members/ is a run by itself."
            )
        else:
            seeds = [seed + SEEDS_APART * member for member in self._members]
            self._journal = Journal(
                seeds, [0] * len(seeds), self._tuner.state_dict(), donors=[None] * len(seeds)
            )
            dry_run(self._job_of(0))

    def run(self, executor: Executor, report: Report, stop: Stop) -> None:
        journal = self._journal
        drawn = time.monotonic()
        journal.write(self._path)
        step = max((entry.steps for entries in journal.rounds[-1:] for entry in entries), default=0)
        with contextlib.closing(MetricsLog(self._path, step, journal.metrics_size)) as log:
            while not (stop or self._is_over):
                if self._tuner.round < len(journal.rounds):
                    self._decide()
                if journal.is_copying:
                    self._copy()
                started = time.monotonic()
                entries = self._play(executor, report, stop)
                seconds = time.monotonic() - started
                entries = [replace(x, unseen=self._unseen_score(n, x, stop)) for n, x in enumerate(entries)]
                if not stop:
                    self._record(entries, log, seconds)
                if journal.rounds and time.monotonic() - drawn > _SECONDS_BETWEEN_PICTURES:
                    lineage.draw(journal, self._settings.space, self._path / "media")
                    drawn = time.monotonic()
        if not stop and all(entry.score is None for entry in journal.rounds[-1]):
            warn("No member has finished an episode, so nothing was tuned and none is best. Raise --steps.")
        elif not stop and len(journal.rounds) == 1 and self._max_seconds < math.inf:
            warn("--max-seconds left a single round, so nothing was tuned. Lower --ready.")
        if journal.rounds:
            schedule.write(journal, self._job.config, self._path)
            lineage.draw(journal, self._settings.space, self._path / "media")

    @property
    def _is_over(self) -> bool:
        rounds = self._journal.rounds
        return bool(rounds) and all(self._has_ended(entry) or entry.failure for entry in rounds[-1])

    def _has_ended(self, entry: Entry) -> bool:
        has_spent_all = entry.steps >= self._budget[0] or entry.seconds >= self._max_seconds
        return has_spent_all or (entry.is_over and self._journal.budget == self._budget)

    def _check_members(self) -> None:
        """One that has lost its checkpoints would begin again, and hand that on."""
        journal = self._journal
        for member, entry in enumerate(journal.rounds[-1] if journal.rounds and not self._is_over else ()):
            is_replaced = entry.failure or (journal.is_copying and journal.donors[member] is not None)
            if not is_replaced and progress_of(self._paths[member]) is None:
                raise UsageError(f"{self._paths[member]} has lost its checkpoints. Restore it to go on.")

    def _job_of(self, member: int) -> Job:
        journal = self._journal
        settings = self._settings
        config = self._job.config
        job = replace(self._job, config=replace(config, tuning=None))
        job = job.with_values(seed=journal.seeds[member], **self._tuner.points[member])
        start = self._start(member, len(journal.rounds), journal.donors[member])
        ready = settings.ready_steps(config.run.steps)
        seconds = settings.ready_seconds or settings.ready_share * self._max_seconds
        # A round that the clock has ended must not leave its last few steps to the next as a whole round.
        overshoot = start.steps % ready if ready and seconds >= self._max_seconds else 0
        budget = TrainBudget(
            steps=start.steps - overshoot + ready if ready else math.inf,
            seconds=min(self._max_seconds, start.seconds + seconds),
            episodes=settings.score_episodes,
            start=start.steps,
            branch=journal.branches[member],
        )
        return replace(job, budget=budget)

    def _start(self, member: int, round_: int, donor: int | None) -> RunProgress:
        """Where a member began that round, counted from 0."""
        if round_ == 0:
            return RunProgress()
        before = self._journal.rounds[round_ - 1][member if donor is None else donor]
        return RunProgress(before.steps, before.seconds)

    def _decide(self) -> None:
        journal = self._journal
        number = len(self._journal.rounds)
        results = []
        for member, entry in enumerate(journal.rounds[-1]):
            start = self._start(member, number - 1, entry.donor)
            spent = (
                entry.seconds - start.seconds if self._settings.ready_seconds else entry.steps - start.steps
            )
            results.append(Result(entry.score, spent, bool(entry.failure), self._has_ended(entry)))
        alive = [entry for entry in journal.rounds[-1] if not entry.failure]
        rounds = number * self._budget[0] / max(1, statistics.fmean(x.steps for x in alive))
        if seconds := statistics.fmean(x.seconds for x in alive):
            rounds = min(rounds, number * self._max_seconds / seconds)
        donors = self._tuner.tell(results, math.ceil(rounds))
        for member, donor in donors.items():
            journal.seeds[member] = journal.seeds[donor]
            journal.branches[member] = seeding.derive(self._job.config.run.seed, "branch", number, member)
        journal.donors = [donors.get(member) for member in self._members]
        journal.tuner = self._tuner.state_dict()
        journal.is_copying = bool(donors)
        journal.write(self._path)

    def _copy(self) -> None:
        for member, donor in enumerate(self._journal.donors):
            if donor is not None:
                inherit(self._paths[donor], self._paths[member], self._job_of(member))
        self._journal.is_copying = False
        self._journal.write(self._path)

    def _play(self, executor: Executor, report: Report, stop: Stop) -> list[Entry]:
        paths = self._paths
        number = len(self._journal.rounds)
        jobs = {f"member {x}": (executor.placed(self._job_of(x), x), paths[x]) for x in self._members}

        def note(status: ProgressLine) -> None:
            report(status._replace(note=f"round {number + 1}  {status.note}"))

        errors = executor.run_all(jobs, note, tolerant=True)
        if stop:
            return []
        if errors[0] and all(errors):
            raise type(errors[0])(
                f"Every member failed in round {number + 1}. Member 0: {errors[0]}"
            ) from errors[0]
        entries = []
        for member, (error, donor) in enumerate(zip(errors, self._journal.donors, strict=True)):
            if error:
                warn(f"Member {member} drops out of round {number + 1}, and is replaced. {error}")
            now = self._start(member, number, donor) if error else progress_of(paths[member])
            assert now
            entries.append(Entry(self._tuner.points[member], donor, *now, str(error or "")))
        return entries

    def _unseen_score(self, member: int, entry: Entry, stop: Stop) -> float | None:
        """Every member plays the same levels in every round."""
        job = self._job_of(member)
        if entry.failure or not (job.config.run.eval_every and job.source.held_out()):
            return None
        with machine.torch_for_run(threads=1):
            policy, _ = saved.policy_of(self._paths[member], job.config, "last", "cpu", job.encoder)
            eval_spec = scoring.settled(loading.evaluator(job.config, policy).test({}), job.config)
            seed = seeding.derive(self._job.config.run.seed, "unseen")
            result = scoring.score(
                policy, saved.fit(policy, job).source.on_all_levels(), eval_spec, seed, stop
            )
        return result.mean if result else None

    def _record(self, entries: list[Entry], log: MetricsLog, seconds: float) -> None:
        journal = self._journal
        number = len(self._journal.rounds)
        best = ranking([Result(x.score, has_failed=bool(x.failure)) for x in entries], self._members)[0]
        steps = sum(x.steps - self._start(member, number, x.donor).steps for member, x in enumerate(entries))
        row = {"step": entries[best].steps, "steps_per_second": round(steps / seconds, 1)}
        row |= {"round": number + 1, "best_member": best, "train/score": entries[best].score}  # type: ignore[dict-item]
        for member, entry in enumerate(entries):
            own = {"score": entry.score, "unseen": entry.unseen, **entry.settings}
            row |= {f"{name}/member-{member}": x for name, x in own.items()}
        log.write({name: value for name, value in row.items() if isinstance(value, int | float)})
        journal.rounds.append(entries)
        journal.best = best
        journal.budget = self._budget
        journal.metrics_size = log.sync()
        journal.write(self._path)
