# Sourced by the scripts that build for other targets. It fetches a Rust with its library's source, from which
# each target's standard library is built, and zig, which links for all of them. It needs micromamba.

tools=$(realpath -m "${CARGO_TARGET_DIR:-target}/cross")

# From now on, cargo is that of Rust $1, or else of the version that releases are built with.
use_rust() {
  local version=${1:-1.95.0}
  local rust=$tools/rust-$version
  [ -d "$rust" ] || micromamba create --quiet --yes --prefix "$rust" --channel conda-forge --no-deps \
    "rust=$version" "rust-src=$version" "rust-std-$(uname -m)-unknown-linux-gnu=$version" > /dev/null
  # Rust names its own start-up files for musl, which are not here, and cargo-zigbuild puts zig's in their place.
  mkdir -p "$rust"/lib/rustlib/{x86_64,aarch64}-unknown-linux-musl/lib/self-contained
  touch "$rust"/lib/rustlib/{x86_64,aarch64}-unknown-linux-musl/lib/self-contained/{crt1,rcrt1,crti,crtn,crtbegin{,S},crtend{,S}}.o
  [ -d "$tools/venv" ] || python3 -m venv "$tools/venv"
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check 'maturin>=1.9,<2' cargo-zigbuild ziglang
  PATH=$tools/venv/bin:$rust/bin:$PATH
  export CARGO_TARGET_DIR=$tools/built-$version RUSTC_BOOTSTRAP=1 CARGO_ZIGBUILD_PYTHON_PATH=$tools/venv/bin/python
}

# Unpacks Debian's arm64 packages, and what they depend on, in the new folder $1. It needs no root.
unpack_arm64() {
  local root=$1 apt=$1.apt
  shift
  [ ! -d "$root" ] || return 0
  mkdir -p "$apt"/{lists,archives}/partial
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main" > "$apt/sources.list"
  local options=(-qq -o "Dir::Etc::sourcelist=$apt/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::Cache=$apt"
    -o "Dir::State::lists=$apt/lists" -o Dir::State::status=/dev/null -o Debug::NoLocking=1
    -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)")
  apt-get "${options[@]}" update
  apt-get "${options[@]}" install --download-only --no-install-recommends "$@"
  find "$apt/archives" -name '*.deb' -exec dpkg --extract {} "$apt/root" \;
  ln -s usr/lib "$apt/root/lib"
  mv "$apt/root" "$root"
  rm -r "$apt"
}
