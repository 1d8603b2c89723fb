# Write to /out what apt would add to the base at /target: for the packages named, and with the matrix's own too.
set -eu
arch=$1
shift
mkdir -p /lists/lists/partial /tmp/archives/partial /out
apt() {
  apt-get -qq -o Dir::Etc=/target/etc/apt -o Dir::State::status=/target/var/lib/dpkg/status \
    -o Dir::Etc::Preferences="/steps/$arch.pref" -o Dir::State::Lists=/lists/lists -o Dir::Cache=/lists \
    -o Dir::Cache::pkgcache=pkgcache.bin -o Dir::Cache::srcpkgcache=srcpkgcache.bin \
    -o Dir::Cache::archives=/tmp/archives -o APT::Sandbox::User=root -o Debug::NoLocking=true \
    -o APT::Architecture="$arch" -o APT::Architectures="$arch" -o Acquire::ForceHash=sha256 \
    -o Acquire::Retries=3 -o Acquire::Languages=none -o Acquire::GzipIndexes=false "$@"
}
apt update --error-on=any
apt install --print-uris --no-install-recommends --no-upgrade "$@" >/out/needed
if [ -s /steps/own.txt ]; then
  # Of the first names, only those that the base lacks: naming the others would upgrade them.
  lacking=$(cut -d' ' -f2 /out/needed | cut -d_ -f1)
  # shellcheck disable=SC2046,SC2086  # both are lists of names
  apt install --print-uris --no-install-recommends $lacking $(cat /steps/own.txt) >/out/all
else
  cp /out/needed /out/all
fi
