#!/bin/bash
# What test-vm.sh runs in its guest, as root, from /mnt. It is not for any other machine.
set -euo pipefail
[ "$0" = /mnt/run ] || { echo "run scripts/test-vm.sh instead" >&2 && exit 2; }
export PATH=/usr/sbin:/usr/bin CI=true SANDBOX_TEST_SHARED=/mnt/shared SANDBOX_AGENT=/mnt/sandbox-agent
cases='' tests=''
# shellcheck source=/dev/null
. /mnt/settings

leftovers() {
  local own=/run/user/$UID
  [ ! -d /run/systemd ] || systemctl list-units --all --no-legend 'sandbox-*'
  [ ! -d "$own" ] || XDG_RUNTIME_DIR=$own systemctl --user list-units --all --no-legend 'sandbox-*' || echo "the user's units are unknown"
  find /sys/fs/cgroup -type d -name 'sandbox-*' 2>/dev/null
  pgrep -af 'sandbox-agent|^runc|^/usr/s?bin/(runc|crun)|^sleep 9999'
}

# suite RUNTIME LIMITS SUBTESTS looks for leftovers before logging out, which would sweep them away.
suite() {
  local status=0 left
  SANDBOX_RUNTIME=$1 SANDBOX_TEST_LIMITS=$2 /mnt/local.test -test.v -test.parallel=2 -test.timeout=30m \
    -test.run "^TestLimitsAreAsExpected\$|^TestConformance\$/($3)" | grep --line-buffered -Ev '^=== (RUN|PAUSE|CONT)' || status=1
  for _ in {1..20}; do # systemd collects an empty scope a little later
    left=$(leftovers) || true
    [ -n "$left" ] || return $status
    sleep 0.5
  done
  printf 'Left behind:\n%s\n' "$left"
  return 1
}

# logged_in COMMAND... goes through PAM, and so gets a session from logind.
logged_in() { runuser --login tester --command "${*@Q}"; }

logged_out() {
  systemctl stop user-1000.slice
  setpriv --reuid=tester --regid=tester --init-groups --reset-env "$@"
}

# lingering COMMAND... follows the advice that a user with no session gets. Plain su leaves root's XDG_RUNTIME_DIR set.
lingering() {
  local status=0
  loginctl enable-linger tester && systemctl start user@1000.service &&
    setpriv --reuid=tester --regid=tester --init-groups --reset-env env XDG_RUNTIME_DIR=/run/user/0 "$@" || status=1
  loginctl disable-linger tester
  return $status
}

# without_systemd COMMAND... stands for root on a host with another init.
without_systemd() { unshare --mount sh -c 'mount -t tmpfs none /run && exec "$@"' - "$@"; }

without_bus() {
  systemctl --user stop dbus.socket dbus.service && rm -f "$XDG_RUNTIME_DIR/bus" && "$@"
}

run_case() {
  local limits=${tests:-_limit}
  case $1 in
  user-runc) logged_in "$0" suite runc all "$tests" ;;
  user-crun) logged_in "$0" suite crun all "$tests" ;;
  root-runc) suite runc all "$tests" ;;
  root-crun) suite crun all "$limits" ;;
  no-bus) logged_in "$0" without_bus suite runc all "$limits" ;;
  no-systemd) without_systemd "$0" suite runc all "$limits" ;;
  lingering) lingering "$0" suite runc all "$limits" ;;
  no-session-runc) logged_out "$0" suite runc "systemd session" "$limits" ;;
  no-session-crun) logged_out "$0" suite crun "systemd session" "$limits" ;;
  *) echo "there is no such case" && false ;;
  esac
}

main() {
  local name began failed=()
  systemctl start multi-user.target
  uname -sr
  for name in systemctl runc crun; do "$name" --version | sed -n 1p; done
  for name in ${cases:-user-runc user-crun root-runc root-crun no-bus no-systemd lingering no-session-runc no-session-crun}; do
    echo "== $name"
    began=$SECONDS
    run_case "$name" || failed+=("$name")
    echo "== $name took $((SECONDS - began))s"
  done
  if [ ${#failed[@]} = 0 ]; then echo "Every case passed."; else echo "Failed: ${failed[*]}"; fi
}

if [ $# = 0 ]; then main 2>&1 | cat >/dev/ttyS1; else "$@"; fi
