"""Starts the command, which lives in a module that worker processes can import."""

import sys

from .command import main

sys.exit(main())
