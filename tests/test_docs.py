"""The manual's examples work: each page's Python blocks run, in order, as one script."""

import ast
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```python(?P<kind>[^\n]*)\n(?P<code>.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page, *, fragments):
    """Yield each block with the number of lines that come before it."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        if (block["kind"].strip() == "fragment") == fragments:
            yield text.count("\n", 0, block.start("code")), textwrap.dedent(block["code"])


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_examples(page, tmp_path):
    for offset, code in blocks(page, fragments=True):
        compile("\n" * offset + code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)

    # Padded, so that a traceback's line numbers are the page's.
    source = ""
    for offset, code in blocks(page, fragments=False):
        source += "\n" * (offset - source.count("\n")) + code
    (tmp_path / "example.py").write_text(source, encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert result.returncode == 0, f"{page.name}:\n{result.stdout}{result.stderr}"
