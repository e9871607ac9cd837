#!/bin/sh
# Finds the race in a kernel, shows a schedule under which it changes the output, repairs the kernel, and
# checks the repaired copy with probes patched in, as on a GPU. Fails if any step answers otherwise.
set -euf
cd "$(dirname "$0")/demo"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
launch='--grid 4 --block 256 --arg f32[1024] --arg f32[1024]=0'

step() { # a title, the exit code and the words that the command must give, then the command
  title=$1 code=$2 words=$3
  shift 3
  printf '\n== %s\n$ %s\n' "$title" "$*" | sed "s|$work/||g"
  status=0
  "$@" >"$work/output" || status=$?
  sed "s|$work/||g" "$work/output"
  if [ "$status" -ne "$code" ] || ! grep -qF "$words" "$work/output"; then
    echo "demo: wanted exit code $code and \"$words\", but got exit code $status and the above" >&2
    exit 1
  fi
}

# shellcheck disable=SC2086
{
  step 'The race, and a witness' 1 'is usually' wavesan check softmax_racy.hip $launch --witness
  step 'The fix' 0 '+  __syncthreads();' wavesan fix softmax_racy.hip $launch -o "$work/fixed.hsaco"
  step 'Probes for a GPU' 0 modified patcher apply "$work/fixed.hsaco" -o "$work/patched.hsaco" --fail-closed
  step 'The pass' 0 'pass: ' wavesan check "$work/patched.hsaco" $launch
}
printf '\nThe race changed the output, and the repaired kernel passed, on the emulator.\n'
