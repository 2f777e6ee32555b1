"""What each hand-written part buys, beside torch's or a library's own.

    python benchmarks/own_parts.py [PART ...]

A run is a new process on one thread, and is measured in CPU seconds, start-up included. Runs with our part
and with the other take turns.
"""

import contextlib
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

PAIRS = 3
PPO = "ppo CartPole-v1"
SB3_PPO = "ppo CartPole-v1 --preset sb3 --num-envs 1 --eval-every 0"


def use_no_capture() -> None:
    from okulo.training import compiling

    compiling.can_capture = lambda *_: False


def use_mkl() -> None:
    """On a processor that is not AMD's, okulo does so too."""
    from okulo.nn import kernels

    kernels.AVOIDS_MKL = False


def use_torch_optim() -> None:
    from okulo.nn.optimizer import Optimizer

    def step(self: Any, loss: Tensor | Iterable[Tensor], lr: float, settings: Any) -> Tensor:
        if not hasattr(self, "adam"):
            self.adam = torch.optim.Adam(self._parameters, eps=settings.optimizer_eps, fused=True)
        self.adam.param_groups[0]["lr"] = lr
        self.adam.zero_grad()
        for term in [loss] if isinstance(loss, Tensor) else loss:
            term.backward()
        norm = nn.utils.clip_grad_norm_(self._parameters, settings.max_grad_norm, foreach=True)
        self.adam.step()
        return norm

    Optimizer.step = step


def use_public_adam() -> None:
    from torch.optim.adam import adam

    from okulo.nn import optimizer

    def step(
        segment: Any, gradient: Tensor, excess: Any, updates: Tensor, lr: float, decay: float, settings: Any
    ) -> None:
        adam(
            [segment.weights], [gradient], [segment.mean], [segment.square], [], [updates - 1],
            lr=lr, beta1=0.9, beta2=0.999, eps=settings.optimizer_eps, weight_decay=decay, grad_scale=excess,
            decoupled_weight_decay=True, fused=True, amsgrad=False, maximize=False,
        )  # fmt: skip

    optimizer._fused_adam = step


def use_torch_to_act() -> None:
    from okulo.nn import numpy_actor

    numpy_actor._MOST_PRODUCTS = 0


def use_no_record_writer() -> None:
    """Neither its import nor its checksums: more than a hand-written one could save."""
    from types import SimpleNamespace

    sys.modules["tensorboard.summary.writer.record_writer"] = SimpleNamespace(RecordWriter=lambda file: file)


def use_torch_compile() -> None:
    """On the loss and its backward pass. It cannot put the optimiser's step in the same graph."""
    from okulo.methods.ppo.ppo import PPO

    PPO.loss = torch.compile(PPO.loss, dynamic=False)


def cpu_seconds(words: str, *changes: Callable[[], None]) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    program = [
        f"import sys; sys.path.append({str(Path(__file__).parent)!r})",
        "from okulo.core.children import collect_garbage_seldom; collect_garbage_seldom()",
        "import own_parts",
        *(f"own_parts.{change.__name__}()" for change in changes),
        "from okulo.cli import main; sys.exit(main(sys.argv[1:]))",
    ]
    before = spent()
    with tempfile.TemporaryDirectory() as out:
        flags = ["train", *words.split(), "--threads=1", "--device=cpu", f"--out={out}"]
        subprocess.run([sys.executable, "-c", "\n".join(program), *flags], check=True, capture_output=True)
    return spent() - before


def compare(title: str, ours: Callable[[], float], other: Callable[[], float], pairs: int = PAIRS) -> None:
    figures = [(ours(), other()) for _ in range(pairs)]
    columns = ["; ".join(f"{x:.3g}" for x in column) for column in zip(*figures, strict=True)]
    ratio = statistics.median(theirs / own for own, theirs in figures)
    print(f"| {title} | {' | '.join(columns)} | {ratio:.2f} |", flush=True)


def compare_runs(words: str, change: Callable[[], None], *in_both: Callable[[], None]) -> None:
    title = f"{change.__name__}: {words}"
    compare(title, lambda: cpu_seconds(words, *in_both), lambda: cpu_seconds(words, *in_both, change))


def capture(_: Path) -> None:
    compare_runs(f"{SB3_PPO} --steps 20480", use_no_capture)


def onednn(_: Path) -> None:
    compare_runs("sac Pendulum-v1 --preset paper --learning-starts 100 --steps 600 --eval-every 0", use_mkl)


def optimizer(_: Path) -> None:
    compare_runs(PPO, use_torch_optim, use_no_capture)


def adam_kernel(_: Path) -> None:
    compare_runs(f"{SB3_PPO} --steps 20480", use_public_adam, use_no_capture)


def numpy_actor(_: Path) -> None:
    compare_runs(PPO, use_torch_to_act, use_no_capture)
    compare_runs(f"{SB3_PPO} --steps 20480", use_torch_to_act, use_no_capture)


def tensorboard(_: Path) -> None:
    compare_runs(PPO, use_no_record_writer, use_no_capture)


def compiling(_: Path) -> None:
    words = f"{SB3_PPO} --steps"

    def ours(steps: int = 102_400) -> float:
        return cpu_seconds(f"{words} {steps} --compile on")

    def other(steps: int = 102_400) -> float:
        return cpu_seconds(f"{words} {steps} --compile off", use_no_capture, use_torch_compile)

    ours(2048)  # these two fill torch's cache
    other(2048)
    compare(f"use_torch_compile: {words} 102400", ours, other, pairs=2)


def world_model(_: Path) -> None:
    """Milliseconds of one update of the world model of Pong. torch's optimisers get kernels as matrices."""
    import numpy as np

    from okulo.config.planning import plan
    from okulo.core.workers import Workers
    from okulo.launch.single import built
    from okulo.methods.simple.adafactor import Adafactor
    from okulo.methods.simple.muon import Muon
    from okulo.nn.optimizer import Optimizer

    class WithTorchs(Optimizer):
        def __init__(self, module: nn.Module, kind: Any, chosen: Iterable[Tensor], **options: Any) -> None:
            super().__init__(module, Workers())
            self.matrices = {x: x.detach().flatten(1) if x.ndim > 1 else x.detach() for x in chosen}
            self.inner = kind(list(self.matrices.values()), lr=1e-4, weight_decay=0, **options)

        def _descend(self, gradient: Tensor, excess: Any, lr: float, settings: Any) -> None:
            gradient = gradient if excess is None else gradient.div_(excess)
            if len(self.matrices) < len(self._parameters):  # Adam for the rest
                super()._descend(gradient, None, lr, settings)
            parts = gradient.split([x.numel() for x in self._parameters])
            for parameter, part in zip(self._parameters, parts, strict=True):
                if parameter in self.matrices:
                    self.matrices[parameter].grad = part.view_as(self.matrices[parameter])
            self.inner.step()

    given = {"steps": 200, "rounds": 1, "updates_per_step": 0.01, "dreams_per_step": 0, "device": "cpu"}
    own = {"learner": "ppo", "threads": 1}
    with built(plan("simple", "ALE/Pong-v5", given | own), Workers(), None) as (trainer, _):
        while trainer.status.ended_round is None:
            trainer.train_step()

        def update(optimizer: Optimizer) -> float:
            trainer.model_trainer._optimizer = optimizer
            rng = np.random.default_rng(0)
            started = time.process_time()
            for _ in range(10):
                trainer.model_trainer.update(trainer.settings, 0, 1, rng)
            return 100 * (time.process_time() - started)

        model = trainer.policy.model
        muon = Muon(model, Workers())
        torchs_muon = WithTorchs(model, torch.optim.Muon, muon._kernels, momentum=0.9)
        compare("torch.optim.Muon", lambda: update(muon), lambda: update(torchs_muon))
        adafactor = Adafactor(model, Workers())
        torchs_adafactor = WithTorchs(model, torch.optim.Adafactor, model.parameters())
        compare("torch.optim.Adafactor", lambda: update(adafactor), lambda: update(torchs_adafactor))


def answer(channel: Any) -> None:
    channel.send("here")


def children(_: Path) -> None:
    """Seconds until a new process answers, from a script that has imported torch."""
    import loky.backend

    from okulo.core.children import Child

    def ours() -> float:
        started = time.perf_counter()
        with contextlib.closing(Child("the child", answer)) as child:
            child.receive()
            return time.perf_counter() - started

    def library(context: Any) -> float:
        started = time.perf_counter()
        own_end, other_end = context.Pipe()
        process = context.Process(target=answer, args=(other_end,))
        process.start()
        own_end.recv()
        seconds = time.perf_counter() - started
        process.join()
        return seconds

    compare("multiprocessing", ours, lambda: library(multiprocessing.get_context("spawn")))
    compare("loky", ours, lambda: library(loky.backend.get_context("loky")))


if __name__ == "__main__":
    from machine import run_parts

    torch.set_num_threads(1)
    parts = [
        capture,
        onednn,
        optimizer,
        adam_kernel,
        numpy_actor,
        tensorboard,
        compiling,
        world_model,
        children,
    ]
    run_parts(parts, __doc__, Path(tempfile.gettempdir()))
