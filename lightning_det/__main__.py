import sys

from lightning_det.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
