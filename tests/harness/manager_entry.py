"""What a forked manager runs. It is apart from `manager_process` so that the child imports nothing more."""

import os
import sys
import time


def run_manager(arguments, environment, log_file, clock_lead):
    from salver.manager.main import main

    os.environ |= environment
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), 2)
    sys.exit(main(arguments, clock=lambda: time.monotonic() + clock_lead.value))
