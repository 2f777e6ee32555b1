"""What the benchmarks share: the line that says what a figure was measured on, and ways to measure."""

import argparse
import json
import platform
import re
import resource
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from scipy import stats

import okulo
from okulo.core.machine import cores


def describe(*packages: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = [f"{name} {metadata.version(name)}" for name in ("torch", "gymnasium", *packages)]
    processor = found[1] if found else platform.processor()
    return ", ".join([f"{processor}, {cores()} cores", f"Python {platform.python_version()}", *versions])


def milliseconds(action: Callable[[int], object], count: int) -> float:
    """The median, after one to warm up."""
    times = []
    for index in range(count + 1):
        started = time.perf_counter()
        action(index)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[1:])


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def trained(method: str, env: str, path: Path, **settings: Any) -> tuple[okulo.Run, dict[str, float]]:
    """The run, with the processor's minutes and this process's peak memory, over all its starts."""
    note, started = path.with_suffix(".json"), time.process_time()
    cost = json.loads(note.read_text()) if note.exists() else {"minutes": 0, "gigabytes": 0, "done": False}
    try:
        run = okulo.train(method, env, out=path, threads=1, **settings)
    finally:
        if not cost["done"]:
            cost["minutes"] += (time.process_time() - started) / 60
            cost["gigabytes"] = max(cost["gigabytes"], peak_gigabytes())
            note.write_text(json.dumps(cost))
    note.write_text(json.dumps(cost | {"done": True}))
    return run, cost


def interval(values: Sequence[float], digits: int = 2) -> str:
    """The mean, and its 95% interval by Student's t."""
    mean, radius = statistics.fmean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{mean:.{digits}f} [{mean - radius:.{digits}f}, {mean + radius:.{digits}f}]"


def listed(values: Iterable[float], digits: int = 2) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def run_parts(parts: list[Callable[[Path], None]], about: str, out: Path) -> None:
    """Run those that the command line names, or all."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(by_name))
    parser.add_argument("--out", type=Path, default=out)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(describe())
    for name in arguments.parts:
        by_name[name](arguments.out)
