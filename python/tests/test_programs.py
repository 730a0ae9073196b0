"""Whole programs: the examples, the manual, and ranks in processes of their own."""

import re
import runpy
import textwrap
from pathlib import Path

import pytest
from support import SHARED, run

HERE = Path(__file__).parent
EXAMPLES = HERE.parent / "examples"
PAGES = [HERE.parents[1] / "README.md", *sorted((HERE.parents[1] / "docs").rglob("*.md"))]


def output(example, capsys):
    runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    return capsys.readouterr().out


def python_blocks(text):
    fenced = re.findall(r"^[ \t]*(```+|~~~+) *(\w*)[^\n]*\n(.*?)^[ \t]*\1", text, re.S | re.M)
    return [textwrap.dedent(block) for _, language, block in fenced if language.lower().startswith("py")]


def test_shards_match_the_whole():
    assert run(HERE / "ranks.py", ranks=3).count("rank matches") == 3


def test_the_segmenter_learns():
    assert float(run(EXAMPLES / "segment.py", ranks=2).split()[-1]) > 0.85


def test_the_multiview_block_ignores_the_world_frame(capsys):
    gradient, change = (float(line.split()[-1]) for line in output("multiview.py", capsys).splitlines())
    assert gradient > 0 and change < 1e-5


def test_queries_find_their_cameras(capsys):
    assert re.findall(r"camera (\d)", output("queries.py", capsys)) == ["0", "2", "4"]


def test_dinov2_starts_from_its_own_features():
    pytest.importorskip("transformers")
    if not (scene := SHARED / "data/multiview/fox/transforms.json").exists():
        pytest.skip("needs the shared photographs")
    start, before, after, *_ = (
        float(x.split()[-1]) for x in run(EXAMPLES / "dinov2.py", scene, "--steps=4").splitlines()
    )
    assert start >= 0.999 and after > before


def test_every_block_of_python_is_found():
    text = "```python\na = 1\n```\n\n```sh\nls\n```\n\n- In a list:\n\n  ```py\n  b = 2\n  ```\n"
    assert python_blocks(text) == ["a = 1\n", "b = 2\n"]
    assert python_blocks(PAGES[0].read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_runs(page, tmp_path, monkeypatch):
    """A block may go on from those above it on its page."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in python_blocks(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), names)
