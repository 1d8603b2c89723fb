# shellcheck shell=bash
# Run one step of `run`, given its name, the working folder and its command. This runs on the target platform.
export PATH="$PATH:/run/ray-buildkit-tools/bin"
export PYTHONDONTWRITEBYTECODE=1 PYTHONHASHSEED=0 SOURCE_DATE_EPOCH=946684800
umask 022
cd "$2" && /bin/bash -e -o pipefail -c -- "$3" "$1" && exit
status=$?
echo "The step '$1' ended with status $status."
# 137 is a lack of memory. 66 tells ray-buildkit that the fault is the step's own, whatever its output says.
exit $((status == 137 ? 137 : 66))
