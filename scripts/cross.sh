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
  mkdir -p "$rust"/lib/rustlib/{x86_64,aarch64,powerpc64le}-unknown-linux-musl/lib/self-contained
  touch "$rust"/lib/rustlib/{x86_64,aarch64,powerpc64le}-unknown-linux-musl/lib/self-contained/{crt1,rcrt1,crti,crtn,crtbegin{,S},crtend{,S}}.o
  [ -d "$tools/venv" ] || python3 -m venv "$tools/venv"
  # Later versions of zig replace musl's malloc with one that can hang in a forked child.
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check 'maturin>=1.9,<2' cargo-zigbuild 'ziglang<0.16'
  PATH=$tools/venv/bin:$rust/bin:$PATH
  export CARGO_TARGET_DIR=$tools/built-$version RUSTC_BOOTSTRAP=1 CARGO_ZIGBUILD_PYTHON_PATH=$tools/venv/bin/python
}

# Unpacks packages of Debian's release $1 and architecture $2, with what they depend on, in the new folder $3.
# It needs no root.
unpack_debian() {
  local release=$1 architecture=$2 root=$3 apt=$3.apt
  shift 3
  [ ! -d "$root" ] || return 0
  mkdir -p "$apt"/{lists,archives}/partial
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $release main" > "$apt/sources.list"
  local options=(-qq -o "Dir::Etc::sourcelist=$apt/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::Cache=$apt"
    -o "Dir::State::lists=$apt/lists" -o Dir::State::status=/dev/null -o Debug::NoLocking=1
    -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" -o "APT::Sandbox::User=$(id -un)")
  apt-get "${options[@]}" update
  apt-get "${options[@]}" install --download-only --no-install-recommends "$@"
  mkdir -p "$apt"/root/usr/{bin,sbin,lib,lib64}
  ln -s usr/{bin,sbin,lib,lib64} "$apt/root"
  for package in "$apt"/archives/*.deb; do
    dpkg --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$apt/root"
  done
  mv "$apt/root" "$root"
  rm -r "$apt"
}
