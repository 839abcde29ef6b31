#!/bin/sh
# Stands in for `cargo build` in a fake checkout: the worker's script is its own binary.
set -e
mkdir -p target/debug
cp worker/worker.py target/staged
echo "$$ cargo $*" >>"$FAKE_EVENTS"
echo "   Compiling colab-mcp-worker" >&2
while [ -e "$FAKE_EVENTS.hold" ]; do sleep 0.02; done
chmod +x target/staged
mv target/staged target/debug/colab-mcp-worker
printf '{"reason":"compiler-artifact","target":{"name":"colab-mcp-worker"},"executable":"%s"}\n' \
    "$PWD/target/debug/colab-mcp-worker"
