"""Run `ray health-check` against each address, in forks of one process: under QEMU, importing Ray takes long.

Prints a line for each: the address, the exit status, and the peak memory in bytes.
"""

import os
import runpy
import shutil
import sys

import ray  # noqa: F401

launcher, forks = str(shutil.which("ray")), {}
for address in sys.argv[1:]:
    if (pid := os.fork()) == 0:
        sys.argv = [launcher, "health-check", "--address", address]
        runpy.run_path(launcher, run_name="__main__")
        sys.exit()
    forks[address] = pid
for address, pid in forks.items():
    _, status, usage = os.wait4(pid, 0)
    print(f"\n{address} code={os.waitstatus_to_exitcode(status)} peak={usage.ru_maxrss * 1024}", flush=True)
