"""`python -m tenon` is the `tenon` command."""

import sys

from tenon.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
