import sys

from edgepc_device.agent import main

sys.exit(main())
