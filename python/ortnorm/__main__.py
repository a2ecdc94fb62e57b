"""`python -m ortnorm`."""

import sys

from ortnorm._cli import main

if __name__ == "__main__":
    sys.exit(main())
