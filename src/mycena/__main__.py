"""`python -m mycena`."""

import sys

from mycena.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
