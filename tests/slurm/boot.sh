#!/bin/bash
# The first process of a test cluster, inside its own network, mount, host name and pid namespaces.
# Usage: boot.sh CLUSTER_FOLDER. The folder holds the configuration that cluster.py wrote.
set -eu
C=$1
export SLURM_CONF=$C/slurm.conf
ip link set lo up
ip addr add 127.0.0.10/8 dev lo # with 127.0.0.1 alone, the daemons fail in getaddrinfo
hostname ctl
# The installer adds a user and units, so the cluster has an /etc of its own.
mkdir "$C/etc"
mount -t tmpfs none "$C/etc"
mkdir -m 755 "$C/etc/upper" "$C/etc/work"
mount -t overlay -o "lowerdir=/etc,upperdir=$C/etc/upper,workdir=$C/etc/work" none /etc
mount -t tmpfs none /var/log
mount -t tmpfs -o mode=755 none /run # so that the installer never finds this machine's systemd
cp "$C/hosts" "$C/passwd" /etc/
mkdir -p /etc/enroot/mounts.d /etc/systemd/system
source "$C/expose.sh"

head -c128 /dev/urandom >"$C/munge/key"
chmod 600 "$C/munge/key"
munged -F -f --key-file="$C/munge/key" --socket="$C/munge/sock" \
    --pid-file="$C/munge/pid" --seed-file="$C/munge/seed" &
until [ -S "$C/munge/sock" ]; do sleep .02; done
while true; do slurmctld -D -i || sleep .1; done & # a test shuts it down, to restart it
for node in n1 n2 n3 n4; do
    while true; do # a test kills it, to make a crash
        until [ ! -e "$C/down-$node" ]; do sleep .1; done
        unshare --uts --mount --pid --fork --kill-child --mount-proc bash -c \
            "hostname $node; mount --bind '$C/disk/$node' /var/tmp
            mount --bind '$C/units/$node' /etc/systemd/system; slurmd -D -N $node & wait" || true
    done &
done
touch "$C/booted"
wait
