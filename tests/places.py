"""Where the project's files and its command are."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PUBLIC_DATA = ROOT.parent / "shared" / "data"
HERY = Path(sys.executable).with_name("hery")
