"""`lightning-det`, with loader workers that are spawned, as they are on Windows and macOS."""

import sys

from lightning_det.cli.main import main
from lightning_det.machine import choices_of, machine_of

if __name__ == "__main__":
    with choices_of(machine_of("cpu").on("darwin")):
        sys.exit(main(sys.argv[1:]))
