import sys

from jaxcombat.cli import main

sys.exit(main())
