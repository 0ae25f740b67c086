"""`python -m edgepc`, which is how torchrun starts the command."""

import sys

from edgepc.cli import main

sys.exit(main())
