"""The run folder: its config, metrics and checkpoints."""

import sys

from okulo.core.errors import UsageError

if sys.platform == "win32":  # it lacks the locks, signals and file semantics that exact resuming rests on
    raise UsageError("okulo does not run on Windows itself. Run it in WSL, the Windows Subsystem for Linux.")
