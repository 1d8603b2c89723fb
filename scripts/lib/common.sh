# Messages, the cache folder, and programs from Debian and conda-forge: shared by the scripts beside this folder.

cache=${RAY_BUILDKIT_SANDBOX_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/ray-buildkit/sandbox}
programs=$cache/programs

say() { printf 'sandbox: %s\n' "$*" >&2; }

# Exit status 3 means "the machine is not ready", as it does for ray-buildkit.
not_ready() { say "$*"; exit 3; }

# logged NAME CMD...: run quietly, and show the end of the output if it fails.
logged() {
  local log=$cache/logs/$1.log
  shift
  mkdir -p "${log%/*}"
  "$@" >"$log" 2>&1 && return
  tail -n 20 "$log" >&2
  not_ready "$1 failed; the whole output is in $log"
}

# delegate_cgroups ROOT: on cgroup v2, a group can hand its controllers on only while it holds no process itself.
# The root that a container sees is such a group. A machine's true root has no cgroup.type, and is left alone.
delegate_cgroups() {
  local root=$1 pid controllers
  [ -e "$root/cgroup.type" ] || return 0
  controllers=$(sed -E 's/[^ ]+/+&/g' "$root/cgroup.controllers")
  mkdir -p "$root/init"
  for _ in $(seq 20); do  # a process may be born while the others move
    for pid in $(<"$root/cgroup.procs"); do { echo "$pid" >"$root/init/cgroup.procs"; } 2>/dev/null || true; done
    if [ -z "$controllers" ] || { echo "$controllers" >"$root/cgroup.subtree_control"; } 2>/dev/null; then return; fi
  done
  not_ready "cannot delegate the controllers of $root. Run the container with --privileged --cgroupns private."
}

os_release() { (. /etc/os-release && eval "printf '%s' \"\${$1:-}\""); }

# The Debian mirror that this machine uses; nothing on other distributions.
debian_mirror() {
  # shellcheck disable=SC2016  # apt expands these fields
  apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' 2>/dev/null |
    awk -v suite="$(os_release VERSION_CODENAME)" -v id="$(os_release ID)" \
      'id == "debian" && $1 == suite { print $2; exit }'
}

# The suites that we take packages from, the system's own first. Only Debian 12 and 13 use others: forky has the
# newest Docker, and trixie the oldest that we test.
suites() {
  case $(os_release VERSION_CODENAME) in
    bookworm) echo bookworm bookworm-backports trixie forky ;;
    trixie) echo trixie forky ;;
  esac
}

# Lists of our own, so that the system's apt never sees the extra suites.
private_apt() {
  local apt=$cache/apt suite
  [ -z "${apt_ready:-}" ] || return 0
  mkdir -p "$apt"/{lists/partial,archives/partial,sources.list.d}
  cat >"$apt/apt.conf" <<CONF
Dir::State::Lists "$apt/lists";
Dir::Cache "$apt";
APT::Sandbox::User "$(id -un)";
Acquire::Retries "3";
Acquire::Languages "none";
CONF
  if [ -n "$(suites)" ]; then
    for suite in $(suites); do
      echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $suite main"
    done >"$apt/sources.list"
    printf 'Dir::Etc::%s "%s";\n' SourceList "$apt/sources.list" SourceParts "$apt/sources.list.d" \
      >>"$apt/apt.conf"
  fi
  logged apt-update apt-get -c "$apt/apt.conf" update
  apt_ready=1
}

# unpack GROUP PACKAGE...: unpack packages under $programs, once, without installing them.
unpack() {
  local done=$programs/.$1 debs=$cache/apt/$1 deb
  shift
  [ "$(cat "$done" 2>/dev/null)" != "$*" ] || return 0
  say "unpacking $* into $programs"
  private_apt
  rm -rf "$debs" && mkdir -p "$debs" "$programs"
  (cd "$debs" && logged apt-download apt-get -c "$cache/apt/apt.conf" download "$@")
  for deb in "$debs"/*.deb; do dpkg-deb -x "$deb" "$programs"; done
  rm -rf "$debs"
  echo "$*" >"$done"
}

# own PACKAGE: the package from the system's own suite, which must be named where our lists hold several.
own() {
  if [ -n "$(suites)" ]; then echo "$1/$(os_release VERSION_CODENAME)"; else echo "$1"; fi
}

# from_conda_forge FOLDER PACKAGE...: install packages into FOLDER, once.
from_conda_forge() {
  local folder=$1
  shift
  [ "$(cat "$folder/.installed" 2>/dev/null)" != "$*" ] || return 0
  say "installing $* from conda-forge into $folder"
  "$(dirname "${BASH_SOURCE[0]}")/../../.venv/bin/python" - "$folder" "$@" <<'PYTHON'
import asyncio, os, sys
import rattler

async def main():
    channel = os.environ.get("RAY_BUILDKIT_CONDA_CHANNEL", "conda-forge")
    records = await rattler.solve([channel], sys.argv[2:], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, sys.argv[1], show_progress=False)

asyncio.run(main())
os._exit(0)  # the downloader's threads can abort an orderly exit
PYTHON
  echo "$*" >"$folder/.installed"
}
