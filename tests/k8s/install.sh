#!/bin/sh
# As root on Debian, with micromamba on PATH, install what the Kubernetes tests need and keep it.
# Anywhere else do nothing: those tests then skip, and say why.
set -eu
[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null && command -v micromamba >/dev/null || exit 0
cache=/var/cache/nccl-triage-tests
"$(dirname "$0")/../install-system-packages.sh" containerd runc containernetworking-plugins \
    buildah debootstrap iptables iproute2 busybox-static openssl procps hostname
mkdir -p $cache
if [ ! -e $cache/kubernetes/ready ]; then
    echo "Installing Kubernetes, etcd and Helm into $cache ..."
    micromamba create --quiet --yes --prefix $cache/kubernetes --channel conda-forge \
        kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 etcd \
        kubernetes-helm coredns
    touch $cache/kubernetes/ready
fi
if [ ! -e $cache/base/ready ]; then
    echo "Making a base image with debootstrap ..."
    rm -rf $cache/base
    debootstrap --variant=minbase --include=python3,python3-venv bookworm $cache/base >/dev/null
    rm -rf $cache/base/var/cache/apt $cache/base/var/lib/apt $cache/base/usr/share/doc \
        $cache/base/usr/share/locale $cache/base/usr/share/man
    touch $cache/base/ready
fi
if [ ! -e $cache/mpi/ready ]; then
    echo "Installing Open MPI and OpenSSH into $cache ..."
    micromamba create --quiet --yes --prefix $cache/mpi --channel conda-forge openmpi=5 openssh \
        >/dev/null
    touch $cache/mpi/ready
fi
if [ ! -e $cache/prometheus/ready ]; then
    # Installing the package would start a server, so it is only unpacked.
    echo "Unpacking Prometheus into $cache ..."
    rm -rf $cache/prometheus
    mkdir $cache/prometheus
    cd $cache/prometheus
    apt-get update -qq
    apt-get download -qq -o APT::Sandbox::User=root prometheus
    dpkg-deb --extract prometheus_*.deb .
    touch ready
fi
