import sys

from pkc.cli import main

sys.exit(main())
