#!/usr/bin/env bash
# Unpacks Debian's arm64 Python and the device package's arm64 wheels into one folder, for aarch64.py.
# It needs Debian 12 and pip, and installs nothing on this machine.
set -euo pipefail
root=$(realpath -m "${1:?usage: aarch64_setup.sh FOLDER}")
mkdir -p "$root"/apt/{lists,archives}/partial
touch "$root/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
     -o "Dir::State=$root/apt" -o "Dir::State::status=$root/apt/status" -o "Dir::Cache=$root/apt")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends --yes python3.11 libstdc++6
for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
python -m pip install --quiet --no-compile --target "$root/wheels" --only-binary :all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numba numpy safetensors
