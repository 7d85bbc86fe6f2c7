# Runs SeaweedFS in the working directory with the given options, and keeps its disk from filling.
#
# SeaweedFS gives deleted space back only by copying a volume file, for which it wants as much free
# room as that file takes. On a full disk it never can. So the bucket is closed to large things
# while that room is still there, and opened again once deletions have been compacted. Records,
# heartbeats and the keys that `seedsweep gc` and `delete` write are always taken.
#
# It must run in the upstream image, which has BusyBox. Sizes are in KiB.

CLOSED_WHEN_FULL=".uploads checkpoints data datasets environments files logs predictions snapshots weights"
NOTE=${TMPDIR:-/tmp}/space.json

weed_shell() { weed shell -master=127.0.0.1:9333 2>&1; }

measure() {
  set -- $(stat -f -c '%S %b %a' .)
  size=$(($1 * $2 / 1024)) free=$(($1 * $3 / 1024))
  largest=0
  for blocks in $(stat -c %b ./*.dat 2>/dev/null); do
    [ $((blocks / 2)) -le "$largest" ] || largest=$((blocks / 2))
  done
  # The margin takes what is written until the bucket is closed. The volume may be a node's disk.
  margin=$((size / 10 < 2097152 ? size / 10 : 2097152))
  used=$((size - free)) capacity=$((size - margin - largest))
}

# Only this changes the filer's rules, since two writers would undo each other's changes.
set_rules() {
  [ "$1" = true ] && rule=-readOnly || rule=-delete
  {
    echo fs.configure -locationPrefix=/buckets/ -fsync -apply
    for folder in $CLOSED_WHEN_FULL; do
      echo "fs.configure -locationPrefix=/buckets/$BUCKET/$folder/ $rule -apply"
    done
  } | weed_shell >"$NOTE.log"
  grep -q locations "$NOTE.log" && ! grep -q '^error' "$NOTE.log"
}

publish() {
  echo "{\"used\": $((used * 1024)), \"capacity\": $((capacity * 1024)), \"full\": $1}" >"$NOTE"
  weed filer.copy -collection="$BUCKET" "$NOTE" "http://127.0.0.1:8888/buckets/$BUCKET/" 2>&1 | grep -q copied
}

watch_space() {
  until echo s3.bucket.list | weed_shell | grep -q "$BUCKET[[:space:]].*size"; do sleep 1; done
  compact &
  closed=unknown published=
  while sleep 1; do
    measure
    # It opens only with some room to spare, or the next run would close it again.
    [ "$closed" = true ] && spare=$((margin / 4)) || spare=0
    [ $((used + spare)) -ge "$capacity" ] && full=true || full=false
    if [ "$full" != "$closed" ] && set_rules "$full"; then
      closed=$full
      echo "seedsweep: full=$full, with $used of $capacity KiB in use" >&2
    fi
    state="$full $((used * 100 / size))"
    [ "$state" = "$published" ] || { publish "$full" && published=$state; }
  done
}

# One volume at a time, since each needs room. Near the limit, even a little garbage is worth it.
compact() {
  seconds=0
  while sleep 5; do
    measure
    seconds=$((seconds + 5))
    if [ $((used + margin)) -ge "$capacity" ]; then share=0.02
    elif [ "$seconds" -ge 60 ]; then share=0.3
    else continue
    fi
    seconds=0
    {
      echo lock
      echo volume.vacuum.disable  # The master's own rounds take 10 s for each volume.
      for file in ./*.dat; do
        id=${file##*[_/]}
        echo "volume.vacuum -garbageThreshold=$share -volumeId=${id%.dat}"
      done
      echo unlock
    } | weed_shell >/dev/null
  done
}

measure
watch_space &
volume=$((size / 32768 < 256 ? size / 32768 + 1 : 256))
# Below minFreeSpace the server stops all writes by itself, but then also stops compacting.
exec weed -logtostderr server -dir="$PWD" -master.volumeSizeLimitMB="$volume" \
  -volume.minFreeSpace="$((margin / 8))KiB" "$@"
