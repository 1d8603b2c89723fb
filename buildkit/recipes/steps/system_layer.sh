# Add wget, CA certificates, locked updates and the user ray to the base at /target, and put the changes in /out.
# The build platform's apt and dpkg do the work, so dpkg's database is true and no foreign code runs.
# system_layer.sh ARCH [fetch|install]: without the second word, it does both.
set -eu
arch=$1 part=${2:-both}
touch /tmp/start
apt() {
  apt-get -qq -o Dir::Etc=/target/etc/apt -o Dir::State::status=/target/var/lib/dpkg/status \
    -o Dir::State::Lists=/tmp/apt/lists -o Dir::Cache=/tmp/apt -o Dir::Cache::archives=/debs \
    -o APT::Sandbox::User=root -o APT::Architecture="$arch" -o APT::Architectures="$arch" \
    -o Acquire::Retries=3 -o Acquire::Languages=none -o Acquire::GzipIndexes=false "$@"
}
if [ "$part" != install ]; then
  mkdir -p /tmp/apt/lists/partial /debs/partial
  apt update
  set -- --no-upgrade bash wget ca-certificates libstdc++6
  if [ -e /lock/system.txt ]; then
    . /steps/system_pins.sh
    if grep -q "^$arch .* replaces=" /lock/system.txt; then
      set --  # with --no-upgrade, apt would skip the updates of the base's packages
      touch /debs/has-updates
    fi
    download /lock/system.txt "$arch" /debs apt "$@"
  else
    apt install --download-only --no-install-recommends "$@"
  fi
  rm -r /tmp/apt
fi
[ "$part" != fetch ] || exit 0

paths() { (cd /target && find . -mindepth 1 | LC_ALL=C sort); }
[ ! -e /debs/has-updates ] || paths >/tmp/before

mkdir -p /out
set -- /debs/*.deb
if [ -e "$1" ]; then
  dpkg --root=/target --force-script-chrootless --force-architecture --force-depends --force-unsafe-io \
    --force-breaks --force-confdef --force-confold \
    --log=/dev/null --path-exclude='/usr/share/doc/*' --path-include='/usr/share/doc/*/copyright' \
    --path-exclude='/usr/share/man/*' --path-exclude='/usr/share/info/*' --path-exclude='/usr/share/locale/*' \
    --install "$@"
fi
# An update can remove a file of the base, such as the older library. A layer says so with an entry .wh.NAME.
if [ -e /debs/has-updates ]; then
  paths | LC_ALL=C comm -23 /tmp/before - | while read -r path; do
    parent=/target/${path%/*}
    if [ -d "$parent" ] && [ ! -L "$parent" ]; then touch "$parent/.wh.${path##*/}"; fi
  done
fi
# The set-up script of ca-certificates ignores --root and has just built this stage's own store, whose
# content is the same on every architecture.
if [ ! -s /target/etc/ssl/certs/ca-certificates.crt ]; then
  cp -a /etc/ssl/certs/. /target/etc/ssl/certs/
  cp -a /etc/ca-certificates.conf /target/etc/
fi

# Ubuntu has a user 1000 of its own.
sed -i '/^[^:]*:[^:]*:1000:/d' /target/etc/passwd
echo 'ray:x:1000:100:Ray:/home/ray:/bin/bash' >>/target/etc/passwd
echo 'ray:!:::::::' >>/target/etc/shadow
mkdir -p /target/home/ray /target/etc/profile.d
# KubeRay up to v1.3 starts a login shell, and /etc/profile resets PATH.
echo 'case ":$PATH:" in *:/opt/ray/bin:*) ;; *) export PATH="/opt/ray/bin:$PATH" ;; esac' \
  >/target/etc/profile.d/ray.sh

# The base's ld.so.cache stays: this platform's ldconfig leaves foreign libraries out of a new one, and
# the libraries added here are in folders that the loader searches anyway.
cd /target
find . -mindepth 1 -cnewer /tmp/start \( ! -type d -o -empty \) \
  ! -path './var/cache/*' ! -path './var/log/*' ! -path './tmp*' \
  ! -path ./etc/ld.so.cache ! -name '*-old' ! -path './var/lib/dpkg/lock*' \
  -exec cp --archive --parents --target-directory /out {} +
python3 /steps/seal.py
