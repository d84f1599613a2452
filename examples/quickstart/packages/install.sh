# Installs numpy from the package files beside this script, with no network.
# `make demo` downloads them; or run `pip download numpy` in this directory.
set -eu
cd "$(dirname "$0")"

if ls ./*.whl >/dev/null 2>&1; then
  python3 -m pip install --no-index --find-links . numpy
elif ls ./*.deb >/dev/null 2>&1; then
  dpkg --install ./*.deb
else
  echo "There is no wheel or .deb file in the packages directory." >&2
  exit 1
fi
