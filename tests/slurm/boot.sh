#!/bin/bash
# The first process of a test cluster, inside its own network, mount, host name and pid namespaces.
# Usage: boot.sh CLUSTER_FOLDER [backup] [configless] [prefix]
# The folder holds the configuration that cluster.py wrote, and the words are its options.
set -eu
export C=$1
options=" ${*:2} "
has() { [[ $options == *" $1 "* ]]; }
ip link set lo up
ip addr add 127.0.0.10/8 dev lo # with 127.0.0.1 alone, the daemons fail in getaddrinfo
hostname ctl
mount -t tmpfs none /var/log
source "$C/expose.sh"

# The installer adds a user, units and settings, so each host has an /etc of its own. So has `image`,
# in which a test may build a node image.
mkdir "$C/etc"
mount -t tmpfs none "$C/etc"
for host in ctl ctl2 n1 n2 n3 n4 image; do
    own=$C/etc/$host
    mkdir -m 755 "$own" "$own"/{changes,work,whole}
    mount -t overlay -o "lowerdir=/etc,upperdir=$own/changes,workdir=$own/work" none "$own/whole"
    cp "$C/hosts" "$C/passwd" "$own/whole"
    mkdir -p "$own/whole"/{enroot/mounts.d,systemd/system,slurm}
    rm -f "$own/whole/slurm/slurm.conf"
    if [ -z "${SLURM_CONF:-}" ] && { [[ $host == ctl* ]] || ! has configless; }; then
        mount --bind "$C" "$own/whole/slurm"
    fi
done
take_disks_of() {
    mount --rbind "$C/etc/$1/whole" /etc
    mount --bind "$C/lib/$1" /var/lib
    mount -t tmpfs -o mode=755 none /run # so that the installer never finds this machine's systemd
    # A configless node uses munge before it has read slurm.conf, so at the usual place.
    mkdir /run/munge
    ln -s "$C/munge/sock" /run/munge/munge.socket.2
}
export -f take_disks_of
take_disks_of ctl

if has prefix; then
    for program in scontrol squeue sinfo; do
        cp "/usr/bin/$program" "$C/prefix/bin"
        mount --bind /dev/null "/usr/bin/$program"
    done
    cp -r /usr/include/slurm "$C/prefix/include"
    mount -t tmpfs none /usr/include/slurm
fi

head -c128 /dev/urandom >"$C/munge/key"
chmod 600 "$C/munge/key"
munged -F -f --key-file="$C/munge/key" --socket="$C/munge/sock" \
    --pid-file="$C/munge/pid" --seed-file="$C/munge/seed" &
until [ -S "$C/munge/sock" ]; do sleep .02; done

# A test kills a host or a daemon, and holds it down with a file.
keep_running() {
    while true; do
        until [ ! -e "$C/down-$1" ]; do sleep .1; done
        "${@:2}" || sleep .1
    done
}
boot() {
    unshare --uts --mount --pid --fork --kill-child --mount-proc bash -c \
        "hostname $1; take_disks_of $1; mount --bind '$C/disk/$1' /var/tmp; $2 & wait"
}
keep_running ctl slurmctld -D -i &
if has backup; then
    keep_running ctl2 boot ctl2 "while true; do slurmctld -D -i || sleep .5; done" &
fi
for node in n1 n2 n3 n4; do
    slurmd="slurmd -D -N $node \$(rm /var/tmp/booting 2>/dev/null && echo -b)"
    has configless && slurmd+=" --conf-server ctl"
    keep_running $node boot $node "$slurmd" &
done
touch "$C/booted"
wait
