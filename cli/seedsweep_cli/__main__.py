import sys

from seedsweep_cli.main import main

sys.exit(main())
