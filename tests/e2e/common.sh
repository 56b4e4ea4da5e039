#!/usr/bin/env bash
# What the cluster's scripts and the scenarios share.

# The taint of node3. Only pods that name that node run there, so the cluster has two workers.
export CONTROL_PLANE=node-role.kubernetes.io/control-plane:NoSchedule

fail() { echo "FAILED: $*" >&2 && exit 1; }

# Retries a command until it succeeds, for PATIENCE seconds.
eventually() { # WHAT COMMAND...
  local deadline=$((SECONDS + ${PATIENCE:-120})) output
  until output=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || fail "waited in vain until $1. The last try said: $output"
    sleep 0.4
  done
}

# Succeeds if the command's whole output matches the glob.
prints() { # GLOB COMMAND...
  local output
  output=$("${@:2}") || return
  # shellcheck disable=SC2053
  [[ $output == $1 ]] || { echo "expected '$1', got '$output'" >&2 && return 1; }
}

expect() { "${@:2}" || fail "it is not true that $1"; } # WHAT COMMAND...

daemon() { "$@" &>"$E2E_STATE/logs/$1${name:+-$name}" </dev/null & }

on_node() { ctr --address "$E2E_STATE/$1/containerd.sock" --namespace k8s.io "${@:2}"; } # NODE CTR_ARGUMENT...
