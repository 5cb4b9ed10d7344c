# shellcheck shell=bash disable=SC2154 # e2e/cluster sources common.sh first
# The kind backend. It has a kubeconfig of its own and leaves the user's alone.

export KUBECONFIG=$cache/kind.kubeconfig

missing() {
  local major minor
  if ! have docker; then
    echo "Docker"
  elif ! docker_works; then
    echo "a running Docker engine that this user may use (see what 'docker info' says)"
  fi
  IFS=. read -r major minor _ <<<"$(kind version --quiet 2>/dev/null || echo 0.0)"
  ((major > 0 || minor >= 28)) || echo "kind 0.28 or later"
}

prepare() {
  local instances engine
  instances=$(cat /proc/sys/fs/inotify/max_user_instances 2>/dev/null || true)
  if [[ -n $instances ]] && ((instances < 512)); then
    warn "kind's four nodes may run out of inotify instances. If pods fail with 'too many open files', run:" \
      "sudo sysctl fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288"
  fi
  engine=$(DOCKER_DEFAULT_PLATFORM='' image_architecture)
  [[ $(image_architecture) == "$engine" ]] ||
    warn "kind needs images for $engine. Unset DOCKER_DEFAULT_PLATFORM, which is ${DOCKER_DEFAULT_PLATFORM:-}."
}

# Left to itself, each release of kind would choose another version of Kubernetes.
node_image() {
  case $kubernetes_version in
    1.34.3) echo kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48 ;;
    *) echo "kindest/node:v$kubernetes_version" ;;
  esac
}

up() {
  down
  kind create cluster --name zabra --image "$(node_image)" --wait 3m --config - <<EOF
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
  - {role: worker, labels: {topology.kubernetes.io/zone: zone1}}
  - {role: worker, labels: {topology.kubernetes.io/zone: zone2}}
  - {role: worker, labels: {topology.kubernetes.io/zone: zone3}}
EOF
  kubectl wait --for=condition=Ready --timeout=3m nodes --all
}

load() {
  local archive
  for archive in "$@"; do kind load image-archive --name zabra "$archive"; done
}

run() {
  exec "$@"
}

netns() {
  local namespace
  namespace=/proc/$(docker inspect --format '{{.State.Pid}}' "${1:-zabra-control-plane}")/ns/net
  [[ -r $namespace ]] || fail "reaching the network of kind's nodes needs root on the Linux host that runs them"
  echo "$namespace"
}

partition() {
  drop_packets --insert "$1"
}

mend() {
  drop_packets --delete "$1"
}

drop_packets() {
  docker exec "$2" iptables --table mangle "$1" PREROUTING --in-interface eth0 --jump DROP
  docker exec "$2" iptables --table mangle "$1" POSTROUTING --out-interface eth0 --jump DROP
}

down() {
  mkdir -p "$cache"
  kind delete cluster --name zabra
}
