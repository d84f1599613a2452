#!/usr/bin/env bash
# Assembles a Debian image with Python from Debian's packages, so that the demo and the
# tests need no image registry. It is made once.
#
#   debian-base.sh DIR    leaves an OCI layout in DIR/image, and numpy's packages in DIR/packages
set -euo pipefail
dir=$1
[ ! -e "$dir/image/index.json" ] || exit 0
echo "Assembling a Debian image with Python, which takes a minute or two, once." >&2
rm -rf "$dir"
mkdir -p "$dir/packages" "$dir/image/blobs/sha256"
cd "$dir"

# shellcheck disable=SC2016 # mmdebstrap sets $1
mmdebstrap --quiet --variant=apt --include=python3,python3-pip \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
  --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io \
  --customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq clean' \
  --customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq -y install --download-only python3-numpy' \
  --customize-hook='rm -rf "$1/var/cache/apt/archives/lock" "$1/var/cache/apt/archives/partial"' \
  --customize-hook='sync-out /var/cache/apt/archives packages' \
  --customize-hook='rm -f "$1/etc/resolv.conf" "$1/etc/hostname"' \
  bookworm layer.tar

# blob FILE TYPE moves a file into the layout and prints the members of its descriptor.
blob() {
  local digest
  digest=$(sha256sum "$1" | cut -d' ' -f1)
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$2" "$digest" "$(wc -c <"$1")"
  mv "$1" "image/blobs/sha256/$digest"
}

printf '{"architecture":"%s","os":"linux","config":{"Env":["LANG=C.UTF-8"],"Cmd":["python3"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
  "$(dpkg --print-architecture)" "$(sha256sum layer.tar | cut -d' ' -f1)" >config.json
gzip -1n layer.tar
printf '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{%s},"layers":[{%s}]}' \
  "$(blob config.json config.v1+json)" "$(blob layer.tar.gz layer.v1.tar+gzip)" >manifest.json
echo '{"imageLayoutVersion":"1.0.0"}' >image/oci-layout
printf '{"schemaVersion":2,"manifests":[{%s}]}' "$(blob manifest.json manifest.v1+json)" >index.json
mv index.json image/
