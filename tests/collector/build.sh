#!/usr/bin/env bash
# Builds what the pipeline tests run: a Collector, as .cache/otelcol, and the Node agent's packages.
# Each is skipped while its sources are unchanged.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=$here/../../.cache
mkdir -p "$cache"

cd "$here/distribution"
sources=$(cat main.go go.mod go.sum "$here/build.sh" | cksum)
if [[ ! -x $cache/otelcol || $(cat "$cache/otelcol.sources" 2>/dev/null) != "$sources" ]]; then
  echo "Building the Collector; the first time takes a few minutes" >&2
  # Unoptimised, because compiling is most of this Collector's cost.
  CGO_ENABLED=0 go build -buildvcs=false -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' \
    -o "$cache/otelcol" .
  echo "$sources" >"$cache/otelcol.sources"
fi

cd "$here/node_agent"
sources=$(cksum <package-lock.json)
if [[ $(cat node_modules/.sources 2>/dev/null) != "$sources" ]]; then
  npm ci --no-audit --no-fund --ignore-scripts --loglevel=error
  echo "$sources" >node_modules/.sources
fi
