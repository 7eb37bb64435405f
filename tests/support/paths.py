import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests" / "golden"
REAL = Path(os.environ.get("REAL_DATA", ROOT.parent / "shared" / "real"))
SCRIPT_NAMES = sorted(path.stem.removeprefix("train_") for path in ROOT.glob("train_*.py"))
METHODS = [name for name in SCRIPT_NAMES if (ROOT / "methods" / name).is_dir()]  # with commands
