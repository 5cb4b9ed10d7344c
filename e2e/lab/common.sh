# shellcheck shell=bash disable=SC2034 # the scripts that source this file use its variables

kubernetes_version=1.34.3
cache=${XDG_CACHE_HOME:-$HOME/.cache}/zabra
clients=$cache/kubernetes-clients

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
usage() {
  sed -n '/^# shellcheck/d; 2,/^[^#]/s/^# \?//p' "$0" >&2
  exit 2
}

have() {
  command -v "$1" >/dev/null
}

docker_works() {
  have docker && docker info &>/dev/null
}

conda_install() {
  local prefix=$1
  shift
  echo "Installing $* in $prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
} >&2
