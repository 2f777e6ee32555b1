"""The line that says what a figure was measured on."""

import platform
import re
from importlib import metadata
from pathlib import Path

from okulo.run.machine import cores


def describe(*packages: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    versions = [f"{name} {metadata.version(name)}" for name in ("torch", "gymnasium", *packages)]
    processor = found[1] if found else platform.processor()
    return ", ".join([f"{processor}, {cores()} cores", f"Python {platform.python_version()}", *versions])
