"""launcher.py PROGRAM [ARGUMENTS]: runs a program under Wine as if in a console of its own.

SIGINT and SIGTERM become a Ctrl-C in that console, which all its processes get. SIGKILL ends the first of them.
"""

import ctypes
import os
import signal
import subprocess
import sys

WINE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "../../cmake/windows/wine")
PR_SET_PDEATHSIG = 1

program = subprocess.Popen(
    [WINE, *sys.argv[1:]], process_group=0, preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: os.killpg(program.pid, signal.SIGINT))
sys.exit(program.wait())
