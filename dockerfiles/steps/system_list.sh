# Write to /out what apt would add to the base at /target: for the packages named and for the updates that
# /steps/updates.txt asks for, and then with the matrix's own packages too.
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
# By itself, an update deletes the parsed lists and parses them again. The next call does that only if one has changed.
apt update --error-on=any -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o pkgCacheFile::Generate=false

# apt takes a second for each question. Its answer is kept for this very base, these lists and these files of ours.
state=$(find /lists/lists -maxdepth 1 -type f \( -name '*Release' -exec sha256sum {} \; -o -printf '%p %s %T@\n' \) |
  sort | sha256sum | cut -d' ' -f1)
question=$({
  echo "$@"
  sha256sum /steps/*.sh "/steps/$arch.pref" /steps/base.txt /steps/own.txt /steps/updates.txt
} | sha256sum | cut -d' ' -f1)
kept=/lists/answers/$state/$question
if [ -d "$kept" ]; then
  cp "$kept"/* /out/
  exit
fi

sed -n 's/^ID=//p' /etc/os-release >/out/distribution
# shellcheck disable=SC2016  # dpkg-query expands them
dpkg-query --admindir=/target/var/lib/dpkg --show --showformat='${db:Status-Status} ${Package} ${Version}\n' |
  sed -n 's/^installed //p' >/out/installed
cut -d' ' -f1 /out/installed >/tmp/in-base

# Of these names, only those that the base lacks: naming the others would upgrade them.
wanted=$(printf '%s\n' "$@" | grep -vxFf /tmp/in-base || true)
if [ -s /steps/updates.txt ]; then
  # A line is: Inst NAME [OLD] (NEW LABEL:RELEASE [ARCH]). apt leaves out the packages that the base holds.
  apt --simulate upgrade --with-new-pkgs >/tmp/simulated
  grep '^Inst [^ ]* \[' /tmp/simulated | sed 's/^Inst \([^ :]*\)[^(]*([^ ]* /\1 /' >/tmp/offered
  cut -d' ' -f1 /tmp/offered | grep -xFf /steps/updates.txt >/tmp/updates || true
  if grep -qxF '*' /steps/updates.txt; then
    # Not from a repository that has the label of another vendor, such as NVIDIA's.
    grep -Ei '^[^:]*$| .*(debian|ubuntu|security)' /tmp/offered | cut -d' ' -f1 >>/tmp/updates
  fi
  # The matrix decides about the packages that it names.
  tr ' ' '\n' </steps/own.txt | cut -d= -f1 >/tmp/own
  wanted="$wanted $(grep -vxFf /tmp/own /tmp/updates || true)"
fi
# shellcheck disable=SC2086  # a list of names
apt install --print-uris --no-install-recommends $wanted >/out/needed
if [ -s /steps/own.txt ]; then
  first=$(cut -d' ' -f2 /out/needed | cut -d_ -f1)
  # shellcheck disable=SC2046,SC2086  # both are lists of names
  apt install --print-uris --no-install-recommends $first $(cat /steps/own.txt) >/out/all
else
  cp /out/needed /out/all
fi

[ -d "/lists/answers/$state" ] || rm -rf /lists/answers
rm -rf "$kept.new"
mkdir -p "$kept.new"
cp /out/* "$kept.new/"
mv "$kept.new" "$kept"
