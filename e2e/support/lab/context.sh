# shellcheck shell=bash
# The backend for a cluster that the user already has. It is never created, replaced or removed.

missing() {
  [[ -n ${ZABRA_REGISTRY:-} ]] || echo "ZABRA_REGISTRY, set to a registry that $ZABRA_KUBE_CONTEXT can pull from"
}

# An image for another architecture fails only after it has been built and pushed, with "exec format error".
prepare() {
  local built architectures architecture
  built=$(image_architecture)
  architectures=$(run kubectl get nodes --output 'jsonpath={range .items[*]}{.status.nodeInfo.architecture}{"\n"}{end}')
  sort -u <<<"$architectures" | while read -r architecture; do
    [[ -z $architecture || $architecture == "$built" ]] ||
      warn "the images are built for $built, and will not run on the $architecture nodes of $ZABRA_KUBE_CONTEXT." \
        "To build for those, use Docker and set DOCKER_DEFAULT_PLATFORM=linux/$architecture."
  done
}

up() {
  run kubectl get nodes
}

load() {
  echo "The nodes of $ZABRA_KUBE_CONTEXT pull their images from $ZABRA_REGISTRY."
}

# The first kubeconfig to name a current context wins, so the user's files need no change.
run() (
  choice=$(mktemp)
  trap 'rm -f "$choice"' EXIT
  kubectl config get-contexts "$ZABRA_KUBE_CONTEXT" >/dev/null
  kubectl config --kubeconfig "$choice" set current-context "$ZABRA_KUBE_CONTEXT" >/dev/null
  KUBECONFIG=$choice:${KUBECONFIG:-$HOME/.kube/config} "$@"
)

netns() {
  fail "the scenarios break things, so they run only on kind or the lab: unset ZABRA_KUBE_CONTEXT"
}

partition() {
  netns
}

mend() {
  netns
}

down() {
  echo "Left $ZABRA_KUBE_CONTEXT as it is."
}
