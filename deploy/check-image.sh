#!/usr/bin/env bash
# Builds the server image with buildah, which needs no Docker engine, and runs an auction in it.
#
#   deploy/check-image.sh MODELS_DIR [BASE_IMAGE]
#
# MODELS_DIR must hold a trained examples/feed.toml. BASE_IMAGE needs Python 3.14 with venv.
set -euo pipefail
models=$(realpath "${1:?usage: deploy/check-image.sh MODELS_DIR [BASE_IMAGE]}")
cd "$(dirname "$0")/.."
export STORAGE_DRIVER=vfs BUILDAH_ISOLATION=chroot

buildah build --format docker --target server ${2:+--build-arg BASE="$2"} -t preferencenet-server .
container=$(buildah from --pull-never preferencenet-server)
trap 'buildah rm "$container" >/dev/null' EXIT
buildah copy --quiet --chown 10001 "$container" "$models" /data/models
buildah copy --quiet "$container" examples/bids.json /data/bids.json

health_check=$(buildah inspect --type image \
  --format '{{index .Docker.Config.Healthcheck.Test 3}}' preferencenet-server)
buildah run --env HEALTH_CHECK="$health_check" "$container" -- bash -euc '
  test "$(id -u)" != 0
  python -c "import importlib.util; exit(bool(importlib.util.find_spec(\"torch\")))"
  pn-server --listen 127.0.0.1:50551 &
  trap "kill $!; wait" EXIT
  for _ in $(seq 100); do python -c "$HEALTH_CHECK" 2>/dev/null && break; sleep 0.2; done
  python -c "$HEALTH_CHECK"
  pn-client auction feed bids.json --server 127.0.0.1:50551
  du -sh /opt/venv
'
