# Install the matrix's own system packages as locked. This runs on the target platform, in the image itself.
set -eu
. /run/steps/system_pins.sh
apt() { apt-get -qq -o Acquire::Retries=3 "$@"; }
arch=$(dpkg --print-architecture)
apt update
download /run/lock/apt.txt "$arch" /var/cache/apt/archives apt
# shellcheck disable=SC2046  # a list of names
apt install --no-download --no-install-recommends $(with_snapshots) $(pins /run/lock/apt.txt "$arch")
rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/ldconfig/* /var/log/apt/* /var/log/*.log
