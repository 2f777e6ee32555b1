"""Methods that are combined, in one run each, beside random play.

    python benchmarks/combinations.py          everything
    python benchmarks/combinations.py tuned    some of: tuned, sighted, augmented, dreamed

Runs are kept in --out, so the script goes on where it was stopped.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import machine

import okulo

POPULATION = "--population 4 --ready 20% --eval-every 0"


def run(command: str, out: Path, episodes: int = 200) -> None:
    path = out / "-".join(command.split()[:2] + ["sighted"] * ("--vision" in command))
    words = [*shlex.split(command), "--threads", "1", "--out", str(path.resolve())]
    subprocess.run([sys.executable, "-m", "okulo", *words], check=True, stdout=2, cwd=Path(__file__).parent)
    if episodes:
        own, chance = (
            okulo.evaluate(path, episodes, checkpoint="last", agent=x) for x in ("policy", "random")
        )
        figure = "success_rate" if "success_rate" in own.measures else "mean"
        print(
            f"| `{command}` | {figure} | {getattr(own, figure):.3f} | {getattr(chance, figure):.3f} |",
            flush=True,
        )


def tuned(out: Path) -> None:
    run(f"tune sac Pendulum-v1 --steps 8k --hidden-sizes 64,64 --score-episodes 8 {POPULATION}", out, 50)
    run(f"tune drqn okulo/Catch-v0 --steps 40k {POPULATION}", out)
    run("tune simple okulo/Catch-v0 --population 2 --eval-every 0", out)
    run(f"tune ltl okulo/GridWorld-v1 --tasks e31dup --grounder oracle --steps 200k {POPULATION}", out)


def sighted(out: Path) -> None:
    run("train permakey okulo/Catch-v0", out, episodes=0)
    for method in ("ppo", "dqn"):
        run(f"train {method} okulo/Catch-v0 --vision {(out / 'train-permakey').resolve()}", out)


def augmented(out: Path) -> None:
    run(
        "train ltl okulo/GridWorld-v1 --tasks e31dup --grounder oracle --steps 200k --augmentation cutout",
        out,
    )


def dreamed(out: Path) -> None:
    run("train simple games:Dive-v0 --learner dqn --steps 3000", out)


if __name__ == "__main__":
    import games  # noqa: F401 (which lets an evaluation import it)

    machine.run_parts([tuned, sighted, augmented, dreamed], __doc__, Path("runs/combinations"))
