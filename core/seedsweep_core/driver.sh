# Runs in a pod's `train` container, and starts there what the runner asks for.
# It needs only a POSIX shell. The runner's side is seedsweep_jobs/launch/pod.py.
exchange=$1

# Signals every process of a launch. They all inherit SEEDSWEEP_LAUNCH, even if they detach.
signal() {
  for process in /proc/[0-9]*; do
    while IFS= read -r line || [ -n "$line" ]; do
      case $line in *"SEEDSWEEP_LAUNCH=$2"*) kill "-$1" "${process#/proc/}"; break ;; esac
    done <"$process/environ"
    line=
  done 2>/dev/null
}

# Programs get the pod's grace period to write a checkpoint. The pod must not count as complete.
stop() {
  trap '' TERM INT PIPE
  { echo stopping >&3; } 2>/dev/null
  signal TERM ""
  wait
  exit 143
}
trap stop TERM INT

tries=0
until [ -p "$exchange/orders" ]; do
  tries=$((tries + 1))
  if sleep 0.1 2>/dev/null && [ $tries -gt 6000 ]; then
    echo "The runner container did not start." >&2
    exit 1
  fi
done
exec 3>"$exchange/events" 4<"$exchange/orders"

while read -r order subject <&4; do
  case $order in
    start)
      (
        /bin/sh "$exchange/$subject/launch" 3>&- 4<&-
        echo "$subject $?" >&3
      ) &
      ;;
    kill) signal KILL "$subject." ;;
    exit) exit 0 ;;
  esac
done
echo "The runner container has gone." >&2
sleep 1 2>/dev/null # If the pod is being deleted, this container's signal is on its way.
signal KILL ""
exit 1
