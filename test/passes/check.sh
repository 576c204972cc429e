#!/bin/sh
# check.sh FUSEC FILECHECK GRAPH: matches what the graph's FLAGS line prints against its CHECK lines.
set -e
printed=$("$1" "$3" --emit h $(sed -n 's/^# FLAGS://p' "$3") 2>&1 >/dev/null) || {
  echo "$printed"
  exit 1
}
printf '%s\n' "$printed" | "$2" "$3"
