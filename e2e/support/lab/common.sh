# shellcheck shell=bash disable=SC2034 # the scripts that source this file use its variables
# Settings and functions that the scripts in e2e share.
# Whatever runs without root must work on macOS, which has bash 3.2 and BSD's tools.

newest_kubernetes=1.34.3
# The oldest that the chart accepts, as conda-forge packages it.
oldest_kubernetes=1.29.4
kubernetes_version=${ZABRA_KUBERNETES_VERSION:-$newest_kubernetes}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/zabra
clients=$cache/kubernetes-clients

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

warn() {
  echo "WARNING: $*" >&2
}

# Stops unless the argument is empty. It has one line for each thing that is missing, so that a user learns of them all
# at once. The functions called missing_* print such lines.
stop_if_missing() {
  [[ -z $1 ]] || fail "missing:"$'\n'"  - ${1//$'\n'/$'\n'  - }"
}

# Prints the comment at the top of the running script.
usage() {
  sed -n '/^# shellcheck/d; 2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

have() {
  command -v "$1" >/dev/null
}

docker_works() {
  have docker && docker info &>/dev/null
}

on_linux() {
  [[ $(uname -s) == Linux ]]
}

on_debian() {
  grep -qsx ID=debian /etc/os-release
}

# Prints the name of a Python that is recent enough. On macOS and Ubuntu 22.04, `python3` is not.
find_python() {
  local name
  for name in python3 python3.{14,13,12,11}; do
    if "$name" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$name"
      return
    fi
  done
  return 1
}

missing_python() {
  find_python >/dev/null ||
    echo "Python 3.11 or later with its venv module (apt-get install python3-venv, or brew install python)"
}

# Run this in the repository's root.
missing_rust() {
  local wanted found
  wanted=$(sed -n 's/^rust-version = "1\.\([0-9]*\).*/\1/p' Cargo.toml)
  found=$(cargo --version 2>/dev/null | sed -n 's/^cargo 1\.\([0-9]*\).*/\1/p') || true
  ((${found:-0} >= wanted)) || echo "Rust 1.$wanted or later on PATH (rustup installs it, and sudo may hide it)"
  have cc || echo "a C compiler (apt-get install build-essential, or xcode-select --install)"
}

# Prints the architecture for which e2e/images builds, by Docker's name for it.
image_architecture() {
  local name
  if ! docker_works; then
    name=$(uname -m)
  elif [[ -n ${DOCKER_DEFAULT_PLATFORM:-} ]]; then
    name=$(cut -d/ -f2 <<<"$DOCKER_DEFAULT_PLATFORM")
  else
    name=$(docker version --format '{{.Server.Arch}}')
  fi
  case $name in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) echo "$name" ;;
  esac
}

# Stops with advice unless this script may run apt-get to get what is named. The tests set ZABRA_NO_APT.
require_apt() {
  if [[ -n ${ZABRA_NO_APT:-} ]] || ! have apt-get; then
    fail "missing: $*. Run e2e/install as root, on Debian"
  fi
}

# Installs those of the named Debian packages that are missing.
apt_install() {
  local package missing=()
  for package in "$@"; do
    dpkg --status "$package" 2>/dev/null | grep '^Status: .* installed$' >/dev/null || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  require_apt "${missing[*]}"
  ((EUID == 0)) || fail "installing ${missing[*]} needs root"
  echo "Installing ${missing[*]}"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
} >&2

conda_install() {
  local prefix=$1
  shift
  echo "Installing $* in $prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
} >&2
