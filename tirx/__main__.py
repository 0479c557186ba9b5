import sys

from tirx.cli import main

sys.exit(main())
