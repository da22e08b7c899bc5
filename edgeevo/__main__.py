import sys

from edgeevo.cli import main

sys.exit(main())
