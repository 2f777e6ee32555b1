"""`python -m okulo`, which is also how torchrun starts it."""

import sys

from okulo.cli import main

sys.exit(main())
