# Read by the steps that install system packages. A list has one a line: architecture, name, version, SHA-256.

# pins LIST ARCH: the locked versions, as apt takes them.
pins() { sed -n "s/^$2 \([^ ]*\) \([^ ]*\) .*/\1=\2/p" "$1"; }

# download LIST ARCH FOLDER APT [NAME...]: have the command APT put just the locked files into FOLDER.
download() {
  list=$1 arch=$2 folder=$3 apt=$4
  shift 4
  # shellcheck disable=SC2046  # a list of names
  if ! "$apt" install --download-only --no-install-recommends "$@" $(pins "$list" "$arch"); then
    echo "The locked system packages cannot be had." >&2
    exit 1
  fi
  for file in "$folder"/*.deb; do
    [ -e "$file" ] || continue
    if ! grep -q "^$arch .* $(sha256sum <"$file" | cut -d' ' -f1)$" "$list"; then
      echo "${file##*/} is not among the locked system packages, or has other content." >&2
      exit 1
    fi
  done
}
