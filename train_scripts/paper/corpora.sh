# Tells what a downloaded corpus holds. The recipes of this folder and the scripts in preprocess/ share it.
# Nothing is unpacked here, because nbmlm reads a path that leads into an archive, such as aclImdb.tar.gz/train.

# holds ARCHIVE_OR_FOLDER PATH: succeeds if PATH is in it. In an archive, PATH may lie below one top folder.
holds() {
  if [ ! -f "$1" ]; then
    [ -e "$1/$2" ]
    return
  fi
  local archive=$1
  [[ $archive == /* ]] || archive=./$archive  # tar would take the "a:" of a:b.tar for a host
  grep -qE "^(\./)?([^/]+/)?${2//./\\.}(/|\$)" < <(tar -tf "$archive" 2>/dev/null)
}

# find_root ARCHIVE_OR_FOLDER PATH...: prints the archive, the folder, or the first of its subfolders, whichever holds
# every PATH. It fails if none does.
find_root() {
  local candidate path
  for candidate in "$1" "$1"/*/; do
    for path in "${@:2}"; do
      holds "$candidate" "$path" || continue 2
    done
    echo "${candidate%/}"
    return
  done
  return 1
}
