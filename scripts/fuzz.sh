#!/bin/sh
# Runs each fuzz target whose name matches FUZZ for FUZZTIME, and lists those that found something.
set -eu
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
failed=

for dir in $(grep -rl --include='*_test.go' '^func Fuzz' internal | sed 's|/[^/]*$||' | sort -u); do
	targets=$(sed -n 's/^func \(Fuzz[A-Za-z0-9]*\)(.*/\1/p' "$dir"/*_test.go | grep -E "${FUZZ:-.}") || continue
	# `go test -fuzz` would instrument every dependency too, which takes many minutes.
	go test -c -gcflags="$(go list -m)/...=-d=libfuzzer" -o "$work/test" "./$dir"
	for target in $targets; do
		echo "== $dir $target"
		(cd "$dir" && "$work/test" -test.run '^$' -test.fuzz "^$target\$" -test.fuzztime "${FUZZTIME:-2m}" \
			-test.fuzzminimizetime 5s -test.fuzzcachedir "$(go env GOCACHE)/fuzz/$(go list)") || failed="$failed $dir:$target"
	done
done

if [ -n "$failed" ]; then
	echo "Findings in:$failed. Each input is in its package's testdata/fuzz; commit it with the fix." >&2
	exit 1
fi
