"""python -m buildkit"""

from buildkit.cli import main

main(prog_name="ray-buildkit")
