# Sourced by the scripts that build for other targets. It fetches a Rust with its library's source, from which
# each target's standard library is built, and zig, which links for all of them. It needs micromamba.

tools=$(realpath -m "${CARGO_TARGET_DIR:-target}/cross")

# Installs conda-forge's packages in the folder $1 of the tools, and puts its programs on PATH.
conda_tools() {
  local prefix=$tools/$1
  shift
  [ -d "$prefix" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" > /dev/null
  PATH=$prefix/bin:$PATH
}

# From now on, cargo is that of Rust $1.
use_rust() {
  conda_tools "rust-$1" --no-deps "rust=$1" "rust-src=$1" "rust-std-$(uname -m)-unknown-linux-gnu=$1"
  [ -d "$tools/venv" ] || python3 -m venv "$tools/venv"
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check 'maturin>=1.9,<2' cargo-zigbuild ziglang
  PATH=$tools/venv/bin:$PATH
  export CARGO_TARGET_DIR=$tools/built-$1 RUSTC_BOOTSTRAP=1 CARGO_ZIGBUILD_PYTHON_PATH=$tools/venv/bin/python
}
