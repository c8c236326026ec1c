"""The `wavetile` command."""

import os
import signal
import sys

from wavetile import _native


def main() -> int:
    # Python would see an interrupt only once the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Left to itself, cuFile drops a log in the working directory.
    os.environ.setdefault("CUFILE_LOGFILE_PATH", os.devnull)
    return _native.command_line(["wavetile", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
