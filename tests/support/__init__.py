"""What several test files share. Importing it lets the processes that tests start find this checkout."""

import os
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
os.environ["PYTHONPATH"] = os.pathsep.join(str(ROOT / folder) for folder in (".", "export", "device"))
