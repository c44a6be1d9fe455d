#!/bin/sh
# As root on Debian, install the named packages, or else what the cluster and browser tests need.
# Anywhere else do nothing: those tests then skip, and say why.
set -eu
[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || exit 0
[ $# -gt 0 ] || set -- slurmctld slurmd slurm-client munge iproute2 procps hostname git chromium \
    gcc libc6-dev libslurm-dev busybox-static postgresql tinyproxy-bin openssl
missing=
for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0
echo "Installing$missing ..."
apt-get update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
