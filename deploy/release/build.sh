#!/usr/bin/env bash
# Builds the wheel and the archive for one Rust target into dist/, and lints the sample with each, away from the source.
# It needs `pip install 'maturin[zig]'`, and a machine that can run that target.
set -euo pipefail
target=$1
cd "$(dirname "$0")/../.."
source=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

options=(--release --target "$target" --out "$work")
# zig links against the glibc that clusters have, whatever this machine's is.
if [[ $target == *linux* ]]; then options+=(--zig --compatibility manylinux_2_28); fi
maturin build "${options[@]}"

cd "$work"
python3 -m venv venv
venv/bin/pip install --quiet --no-index ./*.whl
mkdir -p "imglint-$target/completions"
cp venv/bin/imglint "$source/LICENSE" "$source/README.md" "imglint-$target"
for binary in venv/bin/imglint "imglint-$target/imglint"; do
    "$binary" "$source/testdata/efa-fault.tar" --cache-dir cache --fail-on never > report
    grep -F 'error[nccl-plugin-unreachable]' report
done
venv/bin/imglint man --output "imglint-$target/man/man1"
for shell in bash zsh fish; do venv/bin/imglint completions $shell > "imglint-$target/completions/imglint.$shell"; done

mkdir -p "$source/dist"
tar -czf "$source/dist/imglint-$target.tar.gz" "imglint-$target"
mv ./*.whl "$source/dist"
