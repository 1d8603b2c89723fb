# Put Python, uv, rattler and strip on the build platform. This stage is in no image, so packages are
# unpacked and not installed, which is several times faster.
set -eu
apt-get -qq -o Acquire::Retries=3 -o Acquire::Languages=none -o Acquire::GzipIndexes=false update
# python3-pip brings what that pip needs, such as distutils. python3-minimal holds the link /usr/bin/python3,
# which a base may have pointed at another Python.
apt-get -qq -o Acquire::Retries=3 install --download-only --no-install-recommends --reinstall \
  python3-minimal python3-pip ca-certificates elfutils
find /var/cache/apt/archives -name '*.deb' -print0 |
  xargs -0 -r -n 1 -P 4 sh -c 'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink -C /'
[ -s /etc/ssl/certs/ca-certificates.crt ] ||
  cat /usr/share/ca-certificates/mozilla/*.crt >/etc/ssl/certs/ca-certificates.crt
# What a base tells pip is meant for its own Python. Only its index counts here.
PIP_ROOT_USER_ACTION=ignore PIP_REQUIRE_VIRTUALENV=0 PIP_USER=0 PIP_CONSTRAINT=/dev/null python3 -m pip install --quiet \
  --no-cache-dir --no-compile --disable-pip-version-check --no-deps --require-hashes --target /tools -r /steps/tools.txt \
  --log /dev/shm/pip.log || {
  grep 'Could not fetch URL' /dev/shm/pip.log >&2  # pip itself reports a failing index as one that lacks the package
  exit 1
}
rm -rf /var/cache/apt/archives/*.deb /var/lib/apt/lists/*
