"""The same as `lightning-det train`."""

import sys

from lightning_det.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
