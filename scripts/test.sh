#!/usr/bin/env bash
# Runs every test, then lists the suites that this host could not run. With CI=true those fail.
set -euo pipefail
cd "$(dirname "$0")/.."

if type -P mmdebstrap >/dev/null; then
  scripts/debian-base.sh "$PWD/.tools/debian"
fi
SANDBOX_TEST_SKIPS=$(mktemp)
export SANDBOX_TEST_SKIPS
trap 'rm -f "$SANDBOX_TEST_SKIPS"' EXIT

status=0
# Most tests wait on sandboxes, so more of them than cores run at once.
go test -count=1 -parallel 4 -timeout 30m "${@:-./...}" || status=$?
if [ -s "$SANDBOX_TEST_SKIPS" ]; then
  echo "Left out on this host:"
  sort -u "$SANDBOX_TEST_SKIPS" | sed 's/^/  /'
fi
exit $status
