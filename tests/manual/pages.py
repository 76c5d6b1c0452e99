"""The manual's code blocks, and ways to run them as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from places import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def block(page, holding):
    """The page's one block that holds this text."""
    (found,) = (code for _, code in FENCED.findall((ROOT / page).read_text("utf-8")) if holding in code)
    return found


def run_python(page, holding, **names):
    """Returns the names that the block leaves behind."""
    exec(compile(block(page, holding), page, "exec"), names)
    return names


def run_shell(script, **variables):
    """In this environment, so without the lines that install it, and without `uv run`."""
    script = script.replace("pip install uv && ", "").replace("uv run ", "")
    lines = [line for line in script.splitlines() if not line.startswith("pip install")]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, **variables}
    return subprocess.run(["bash", "-ec", "\n".join(lines)], env=environment, capture_output=True, encoding="utf-8")
