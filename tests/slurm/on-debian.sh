#!/bin/bash
# Run the Slurm tests on another Debian release's Slurm and Python, in a root made by debootstrap.
# Usage: on-debian.sh SUITE [PYTEST_ARGUMENT...]. trixie has Slurm 24.11, and forky has 26.05.
set -eu
suite=$1
shift
cd "$(dirname "$0")/../.."
cache=/var/cache/nccl-triage-tests
root=$cache/$suite
if [ -z "${INSIDE:-}" ]; then
    tests/install-system-packages.sh debootstrap python3-pip
    tests/slurm/install.sh
    if [ ! -e $root/ready ]; then
        packages=slurmctld,slurmd,slurm-client,munge,libslurm-dev,gcc,libc6-dev,python3,python3-venv
        packages+=,iproute2,hostname,procps,mount,busybox-static,git,openssl,tinyproxy-bin
        # An older debootstrap knows no newer suite by name. sid's script serves for them all.
        debootstrap --variant=minbase --include=$packages "$suite" $root "" sid >/dev/null
        touch $root/ready
    fi
    # uv fills the venv from outside, so that nothing inside needs the network. pip would choose the
    # dependencies for the Python that runs it.
    chroot $root python3 -m venv --without-pip /venv
    packages=$(echo $root/venv/lib/*/site-packages)
    if [ ! "$root/venv/filled" -nt pyproject.toml ]; then
        [ -e $cache/uv ] || python3 -m pip install --quiet --target $cache/uv uv
        version=$(chroot $root python3 -c 'import sys; print(*sys.version_info[:2], sep=".")')
        $cache/uv/bin/uv pip install --quiet --cache-dir $cache/uv/cache --target "$packages" \
            --python-version "$version" --reinstall-package nccl-triage '.[test]'
        rm -r "$packages"/{triage,slurm_plugin,k8s_operator}
        echo /checkout >"$packages/checkout.pth"
        chroot $root python3 -m compileall -qq /venv/lib || true
        touch $root/venv/filled
    fi
    INSIDE=1 exec unshare --mount tests/slurm/on-debian.sh "$suite" "$@"
fi
mount --bind $root $root
# The upgrade test reads the history, which a git worktree keeps elsewhere.
history=$(git rev-parse --path-format=absolute --git-common-dir)
for folder in /dev /proc /sys $cache/apptainer "$history"; do
    mkdir -p $root$folder
    mount --rbind $folder $root$folder
done
mkdir -p $root/checkout $root/old
mount --bind . $root/checkout
cd $root
pivot_root . old # not chroot, in which the cluster's own namespaces could not be entered
cd /checkout
umount --lazy /old
exec /venv/bin/python -m pytest -p no:cacheprovider -v tests/slurm "$@"
