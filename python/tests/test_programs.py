"""Whole programs, in processes of their own."""

import re
from pathlib import Path

from support import run

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"


def test_shards_match_the_whole():
    assert run(HERE / "ranks.py", ranks=3).count("rank matches") == 3


def test_the_segmenter_learns():
    assert float(run(EXAMPLES / "segment.py", ranks=2).split()[-1]) > 0.85


def test_the_multiview_block_ignores_the_world_frame():
    gradient, change = (float(line.split()[-1]) for line in run(EXAMPLES / "multiview.py").splitlines())
    assert gradient > 0 and change < 1e-5


def test_queries_find_their_cameras():
    assert re.findall(r"camera (\d)", run(EXAMPLES / "queries.py")) == ["0", "2", "4"]


def test_the_manual_runs():
    pages = [HERE.parents[1] / "README.md", *(HERE.parents[1] / "docs").glob("*.md")]
    programs = [block for page in pages for block in re.findall(r"```python\n(import .*?)```", page.read_text(), re.S)]
    assert programs
    for program in programs:
        exec(program, {})
