# Functions for the steps that install locked system packages. A list has one package a line: architecture, name,
# version and SHA-256, and then perhaps replaces=VERSION and snapshot=PATH (see lock/system_list.py).

# An index of the files that came from the snapshot service, so that apt knows them. It is in no layer.
snapshots=/dev/shm/snapshots

# pins LIST ARCH: the locked versions, as apt takes them.
pins() { sed -n "s/^$2 \([^ ]*\) \([^ ]*\) .*/\1=\2/p" "$1"; }

# with_snapshots: the option that gives apt that index, if there is one.
with_snapshots() { [ ! -s $snapshots/Packages ] || echo "--with-source=$snapshots/Packages"; }

hash_of() { sha256sum <"$1" | cut -d' ' -f1; }

# get URL FILE: download with apt's own client, which follows the same proxy and CA settings.
get() {
  rm -f "$2"
  set -- download-file "$1" "$2"
  if [ "${2%%:*}" = https ] && [ ! -s /etc/ssl/certs/ca-certificates.crt ]; then
    [ -e $snapshots/ca.crt ] || make_ca_bundle
    set -- -o Acquire::https::CAInfo=$snapshots/ca.crt "$@"
  fi
  /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User=root -o Acquire::Retries=2 "$@" </dev/null
}

# A slim base has no CA certificates. They come from the mirror then, whose signature apt checks.
make_ca_bundle() {
  (cd $snapshots && "$apt" download ca-certificates && dpkg-deb --extract ca-certificates_*.deb ca) </dev/null || true
  cat $snapshots/ca/usr/share/ca-certificates/mozilla/*.crt /run/secrets/ca >$snapshots/ca.crt 2>/dev/null || true
}

# snapshot_urls NAME VERSION NOTES: where the snapshot service may have the package. Ubuntu's finds a file by its time
# and path, which the lock holds. Debian's finds it by name and version.
snapshot_urls() {
  case $3 in
    *snapshot=*)
      service=${APT_SNAPSHOT:-https://snapshot.ubuntu.com}
      echo "${service%/}/${3##*snapshot=}"
      return ;;
  esac
  if grep -qx ID=ubuntu /etc/os-release; then
    echo "The lock does not say where Ubuntu's snapshot service has $1 $2." >&2
    return
  fi
  service=${APT_SNAPSHOT:-http://snapshot.debian.org}
  get "${service%/}/mr/binary/$1/$2/binfiles" $snapshots/files.json >&2 || return 0
  for id in $(tr -d ' \t\r\n' <$snapshots/files.json | tr '}' '\n' | grep -E "\"architecture\":\"($arch|all)\"" |
    sed -n 's/.*"hash":"\([0-9a-f]*\)".*/\1/p'); do
    echo "${service%/}/file/$id"
  done
}

# from_snapshot NAME VERSION SHA256 NOTES: put that very file into the folder, under the name that apt would give it.
from_snapshot() {
  incoming=$folder/partial/snapshot.deb
  for url in $(snapshot_urls "$1" "$2" "$4"); do
    get "$url" "$incoming" || continue
    if [ "$(hash_of "$incoming")" != "$3" ]; then
      echo "The snapshot service's file of $1 $2 has another hash than the lock, and is refused." >&2
      rm "$incoming"
      continue
    fi
    file=$1_$(echo "$2" | sed 's/:/%3a/g')_$(dpkg-deb --field "$incoming" Architecture).deb
    dpkg-deb --field "$incoming" >>$snapshots/Packages
    printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' "$file" "$(wc -c <"$incoming")" "$3" >>$snapshots/Packages
    mv "$incoming" "$folder/$file"
    echo "$1 $2 was taken from the snapshot service."
    return 0
  done
  return 1
}

# take_missing: get each locked file from the snapshot service, unless its hash is in the file $snapshots/known.
take_missing() {
  lost=
  while read -r line_arch name version sha256 notes; do
    if [ "$line_arch" != "$arch" ] || grep -q "$sha256" $snapshots/known; then continue; fi
    # After one failure the build is lost, so the others are only named.
    if [ -n "$lost" ] || ! from_snapshot "$name" "$version" "$sha256" "$notes"; then
      lost="$lost --upgrade-package apt:$name"
    fi
  done <"$list"
  [ -n "$lost" ] || return 0
  echo "Neither the mirror nor the snapshot service gave all locked system packages. To move just those, run:" >&2
  echo "ray-buildkit lock$lost" >&2
  exit 1
}

hashes_in_index() {
  # shellcheck disable=SC2016  # apt expands it
  "$apt" indextargets --format '$(FILENAME)' 'Created-By: Packages' | xargs -r /usr/lib/apt/apt-helper cat-file |
    sed -n 's/^SHA256: //p'
}

hashes_in_folder() { find "$folder" -maxdepth 1 -name '*.deb' -exec sha256sum {} +; }

from_mirror() {
  # shellcheck disable=SC2046  # lists of words
  "$apt" install --download-only --no-install-recommends $(with_snapshots) "$@" $(pins "$list" "$arch")
}

# download LIST ARCH FOLDER APT [ARGUMENT...]: have the command APT put just the locked files into FOLDER.
download() {
  list=$1 arch=$2 folder=$3 apt=$4
  shift 4
  if ! from_mirror "$@"; then
    mkdir -p $snapshots "$folder/partial"
    hashes_in_index >$snapshots/known
    take_missing
    if ! from_mirror "$@"; then  # a caching mirror can list a file that it no longer has
      hashes_in_folder >$snapshots/known
      take_missing
      from_mirror "$@" || { echo "The locked system packages do not fit this base." >&2; exit 1; }
    fi
  fi
  for file in "$folder"/*.deb; do
    [ -e "$file" ] || continue
    if ! grep -Eq "^$arch .* $(hash_of "$file")( |$)" "$list"; then
      echo "${file##*/} is not among the locked system packages, or has other content." >&2
      exit 1
    fi
  done
}
