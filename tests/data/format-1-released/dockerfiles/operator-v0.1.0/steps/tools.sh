# Put Python, uv, rattler and strip on the build platform. This stage is in no image, so packages are
# unpacked and not installed, which is several times faster.
set -eu
apt-get -qq -o Acquire::Retries=3 -o Acquire::Languages=none -o Acquire::GzipIndexes=false update
apt-get -qq -o Acquire::Retries=3 install --download-only --no-install-recommends \
  python3 python3-pip-whl ca-certificates elfutils
find /var/cache/apt/archives -name '*.deb' -print0 |
  xargs -0 -r -n 1 -P 4 sh -c 'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink -C /'
[ -s /etc/ssl/certs/ca-certificates.crt ] ||
  cat /usr/share/ca-certificates/mozilla/*.crt >/etc/ssl/certs/ca-certificates.crt
PIP_ROOT_USER_ACTION=ignore python3 "$(echo /usr/share/python-wheels/pip-*.whl)/pip" install --quiet \
  --no-cache-dir --no-compile --disable-pip-version-check --no-deps --require-hashes --target /tools -r /steps/tools.txt
rm -rf /var/cache/apt/archives/*.deb /var/lib/apt/lists/*
