# Tests each push, on real machines of each sort. A tag such as v0.2.0 also publishes what was tested.
name: Test and release

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: rust:1.95.0-bookworm
      # The tests make namespaces and mounts.
      options: --privileged --shm-size 4g --init
    steps:
      - uses: actions/checkout@v4
        with:
          # The released version is built from its commit.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$PWD"
      - run: rustup component add clippy rustfmt && apt-get update && apt-get install --yes python3-venv
      - run: .ci/run

  # Here memory is really weakly ordered, which no emulator shows.
  arm:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # With CI set, a test fails if a tool such as Chromium is missing.
      - run: env -u CI scripts/test

  freebsd:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: vmactions/freebsd-vm@v1
        with:
          copyback: false
          prepare: pkg install --yes rust
          run: cargo test --locked --package shmstat-target-tests && cargo run --locked -- demo --for 10s

  macos-and-windows:
    strategy:
      matrix:
        os: [macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked --package shmstat-target-tests
      - if: runner.os == 'macOS'
        run: cargo run --locked -- demo --for 10s && make -C capi PROFILE=dev
      - run: pip install 'maturin>=1.9,<2' && maturin build --release --manifest-path python/Cargo.toml --out dist
      - run: python scripts/check-package.py dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}
          path: dist

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/package
      - uses: actions/upload-artifact@v4
        with:
          name: dist-linux
          path: dist

  check-packages:
    needs: package
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: dist-linux
          path: dist
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: python3 scripts/check-package.py dist/shmstat-*[0-9].tar.gz
      - run: python3 scripts/check-package.py dist/*"$(uname -m)"-unknown-linux-musl.tar.gz
      - name: The wheel for glibc, on the oldest that it claims
        run: >
          docker run --volume "$PWD:/shmstat:ro" --workdir /shmstat "quay.io/pypa/manylinux2014_$(uname -m)"
          python3.10 scripts/check-package.py dist/*manylinux2014_"$(uname -m)".whl
      - name: The wheel for musl
        run: >
          docker run --volume "$PWD:/shmstat:ro" --workdir /shmstat python:alpine
          python3 scripts/check-package.py dist/*musllinux_1_2_"$(uname -m)".whl

  publish:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [everything, arm, freebsd, macos-and-windows, check-packages]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      # PyPI and crates.io trust this workflow, so there is no token to keep.
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - id: crates
        uses: rust-lang/crates-io-auth-action@v1
      - run: cargo publish --locked --workspace
        env:
          CARGO_REGISTRY_TOKEN: ${{ steps.crates.outputs.token }}
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag dist/* && rm dist/*-musl.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: pypa/gh-action-pypi-publish@release/v1
