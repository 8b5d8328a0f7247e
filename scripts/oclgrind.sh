#!/usr/bin/env bash
# Runs every OpenCL kernel under Oclgrind, and fails on any race, uninitialised read, access out of bounds, misuse of
# the API or wrong result. The device is held to work groups of 64 and 16 KB of local memory, as on a small GPU.
set -euo pipefail
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

check() { # COMPUTE-UNITS CASES OCLGRIND-OPTIONS...
  local units=$1 cases=$2 log=$work/$1-$2.log status=0
  shift 2
  ZOO_HOME=$work PYOPENCL_NO_CACHE=1 oclgrind --max-wgsize 64 --local-mem-size 16384 --compute-units "$units" \
    --log "$log" "$@" python oclgrind_cases.py "$cases" || status=1
  if [[ -s $log ]]; then # Oclgrind itself exits with 0, whatever it finds
    head -n 80 "$log"
    status=1
  fi
  return $status
}

races=(--data-races --uniform-writes --build-options -Drestrict=) # it cannot run what inlining makes of `restrict`
# One compute unit gets the large tiles, and many get the sliced and joined ones.
check 1 few "${races[@]}"
check 132 quick "${races[@]}"
# Oclgrind can follow uninitialised values only through code that is neither optimised nor inlined, which is slow.
check 132 few --uninitialized --build-options "-cl-opt-disable -Dalways_inline=noinline"
echo "Oclgrind found nothing."
