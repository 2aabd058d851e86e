# What scripts/build-deb and scripts/build-rpm share. They set $source and a default $output, and get $work and `stage`.

options=()
while (($#)); do
  case $1 in
    --output) output=${2:?--output needs a directory} && shift ;;
    --output=*) output=${1#*=} ;;
    -h | --help) sed -n '2,/^set/s/^# \?//p' "$0" && exit ;;
    --from) options+=("$1" "${2:?--from needs a directory}") && shift ;;
    --from=* | --without-gridengine) options+=("$1") ;;
    *) echo "${0##*/}: unknown argument $1; see --help" >&2 && exit 2 ;;
  esac
  shift
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# stage TREE LIBDIR: installs into TREE/usr as distributions do, and sets $programs and $version.
stage() {
  local tree=$1 file
  "$source/scripts/install" "${options[@]}" --prefix /usr --libdir "$2" --destdir "$tree" >&2
  mapfile -t programs < <(find "$tree/usr/bin" "$tree/usr/$2" -maxdepth 1 -type f)
  for file in "${programs[@]}"; do
    # strip would rewrite a file that has nothing to lose, and a release has the same bytes in each package.
    [[ $(readelf --sections "$file") != *.symtab* ]] || strip --strip-unneeded "$file"
  done
  gzip -9n "$tree/usr/share/man/man1/drmaa.1"
  for file in "$tree"/usr/share/man/man1/*.1; do
    rm "$file"
    ln -s drmaa.1.gz "$file.gz"
  done
  version=$("$tree/usr/bin/drmaa" --version)
  version=${version##* }
}
