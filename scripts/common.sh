# shellcheck shell=bash disable=SC2034
# Sourced by the scripts beside it.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/dassie

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

fail() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# Waits for any other script that has asked for this name, and holds it until exit.
take_turn() {
  has flock || return 0
  mkdir -p "$cache"
  exec 9>"$cache/$1.lock"
  flock 9
}

# A short name for standard input, to key the cache with.
digest() { cksum | cut -d' ' -f1; }
