import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests" / "golden"
REAL = Path(os.environ.get("REAL_DATA", ROOT.parent / "shared" / "real"))
METHODS = sorted(path.stem.removeprefix("train_") for path in ROOT.glob("train_*.py"))
