#!/bin/sh
# Makes a stand-in for python:3.15-slim from Debian's packages and conda-forge's Python, so
# that the tests need no image registry.
# Usage: base_image.sh TAG
set -eu
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=ca-certificates bookworm "$root"
# Debian 12 has no Python 3.15. --always-copy keeps later edits out of micromamba's package cache.
micromamba create -q -y --always-copy -p "$root/opt/python" --relocate-prefix /opt/python -c conda-forge python=3.15
# apt's directories stay, because the training image installs a package.
(cd "$root" && rm -rf var/cache/apt/archives/*.deb var/lib/apt/lists/* usr/share/doc usr/share/locale usr/share/man)
(cd "$root/opt/python" && rm -rf conda-meta include man share lib/*.a)
# The image's installer has to trust what this machine trusts.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"

certificates=/etc/ssl/certs/ca-certificates.crt
container=$(buildah from scratch)
buildah add "$container" "$root" /
buildah config --env PATH=/opt/python/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    --env SSL_CERT_FILE=$certificates --env PIP_CERT=$certificates "$container"
buildah commit --rm "$container" "$1"
