"""Where things are, the program, and Markdown tables. It needs no PyTorch."""

import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared/data"
PROGRAM = ROOT / "target/release/geoattn"


def geoattn(*arguments: object) -> Any:
    """The program's report, with its user and system time as `cpu_seconds`."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as messages:
        child = subprocess.Popen([PROGRAM, *map(str, arguments), "--json"], stdout=out, stderr=messages)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        messages.seek(0)
        if child.returncode != 0:
            raise SystemExit(messages.read().decode())
        return json.load(out) | {"cpu_seconds": usage.ru_utime + usage.ru_stime}


def spread(values: Sequence[float], decimals: int) -> str:
    """The mean of some seeds' scores and, if there are several, their standard deviation."""
    deviation = f" ± {statistics.stdev(values):.{decimals}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{decimals}f}{deviation}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))
