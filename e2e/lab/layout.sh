# shellcheck shell=bash disable=SC2034,SC2154 # shares variables with common.sh and the scripts that source both
# Where the lab keeps things. The hub is the network namespace of the control plane and of clients.

lab=/var/lib/zabra-lab
servers=$cache/kubernetes-$kubernetes_version
nodes=(1 2 3)
hub=10.77.0.1
# Not cluster.local, so that nothing comes to rely on that.
domain=lab.internal
service_range=10.96.0.0/16
sandbox_image=localhost/busybox:lab
export PATH=$servers/bin:$clients/bin:$PATH KUBECONFIG=$lab/kubeconfig

node_address() {
  echo "10.77.0.1$1"
}

pod_range() {
  echo "10.78.$1.0/24"
}

# Prints each cgroup v1 controller, and this process's path in it.
own_cgroups() {
  awk -F: '$2 != "" && $2 !~ /^name=/ { print $2, $3 }' /proc/self/cgroup
}

await() {
  local deadline=$((SECONDS + 120))
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || fail "gave up on '$*'; logs are in $lab"
    sleep 0.5
  done
}
