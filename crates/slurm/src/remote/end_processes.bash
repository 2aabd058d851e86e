# Kills this user's processes that have one of the words on stdin in their command line, each with its process group.
# It ends when none is left.

read -r -a words
# A process has no command line for a moment while it starts another program, so it takes two looks to be sure.
for ((empty_looks = 0; empty_looks < 2; empty_looks++)); do
  for process in /proc/[0-9]*; do
    [[ -O $process ]] || continue
    line=
    while IFS= read -r -d '' argument; do line+=" $argument"; done <"$process/cmdline"
    for word in "${words[@]}"; do
      [[ $line == *"$word"* ]] || continue
      kill -KILL -- "-${process#/proc/}" || kill -KILL "${process#/proc/}"
      empty_looks=-1
    done
  done
  ((empty_looks >= 0)) || sleep 0.05
done 2>/dev/null
exit 0
