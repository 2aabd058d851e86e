# Runs commands for the library, several at once, until its input ends. protocol.rs has the formats.
#
# A request is only ever split into words and unescaped, and never evaluated. Jobs inherit this shell's exported
# variables, so all of its own have a prefix.

export -n drmaa_server drmaa_first_path
set +o posix
unset TMOUT
drmaa_locale=${LC_ALL-}
[[ -n $drmaa_locale ]] || unset LC_ALL
LC_ALL=C
# It differs from `$0`, with which bash begins its own messages.
drmaa_marker=$0/
# Requests come from 45, and replies go to 49. The pipes 46 and 48 are their locks, and hold one byte while they are free.
# Through the pipe 47, workers tell the main loop when they begin to wait for a request, and when they stop.
exec 45<&0 49>&1 </dev/null >/dev/null
for drmaa_pipe in 46 47 48; do
  eval "exec $drmaa_pipe<> <(:)" || exit
  # bash 4.4 can crash if a process substitution ends just as the next one starts.
  wait $! 2>/dev/null
done
printf . >&46
printf . >&48

# Whoever holds one may have been killed, so the workers are told in this way that the shell has ended.
drmaa_close_locks() {
  printf x >&46
  printf x >&48
}

# `read -t` can lose a byte that comes just as its time is up. So this timer wakes the main loop, and other timeouts
# are long, and out of step with polls. Its own input stays empty, and ends with the main loop.
exec 44> >(
  exec 45<&- 49>&- 2>/dev/null
  while read -r -t 5 _ || (($? > 128)); do printf t >&47; done
  drmaa_close_locks
)

# Takes the lock with that descriptor, unless it is closed. After that the process takes none, so no reply follows one
# that was dropped.
drmaa_byte=.
drmaa_lock() {
  [[ $drmaa_byte == . ]] || return
  drmaa_byte=
  # If both the main loop and the timer are killed, nobody closes it.
  until [[ -n $drmaa_byte ]]; do
    read -r -N 1 -t 97 -u "$1" drmaa_byte || kill -0 $$ 2>/dev/null || drmaa_byte=x
  done
  [[ $drmaa_byte == . ]] && return
  printf x >&"$1"
  return 1
}

# KIND TEXT
drmaa_reply() {
  trap : PIPE
  drmaa_lock 48 || return
  printf '\0%s %s %(%s)T %s\0%s%s\n' "$drmaa_marker" "$1" -1 "${#2}" "$2" "$drmaa_marker" >&49 2>/dev/null
  printf . >&48
}

drmaa_read_request() {
  read -r -u 45 drmaa_size && read -r -u 45 -N "$drmaa_size" drmaa_request
}

# Puts the words of the request into `drmaa_words`.
drmaa_unescape() {
  drmaa_words=()
  for drmaa_word in $drmaa_request; do
    printf -v drmaa_word %b "${drmaa_word#=}"
    drmaa_words+=("$drmaa_word")
  done
}

# Sets `drmaa_program` to the path of a program. A link to `drmaa` would only log in once more.
drmaa_find() {
  for drmaa_folder in "${drmaa_folders[@]}"; do
    drmaa_program=$drmaa_folder/$1
    [[ -f $drmaa_program && -x $drmaa_program ]] || continue
    [[ $1 != sbatch && -L $drmaa_program && $(readlink -f -- "$drmaa_program") == */drmaa ]] || return 0
  done
  return 1
}

drmaa_is_script() {
  { read -r -N 2 drmaa_line <"$drmaa_program"; } 2>/dev/null && [[ $drmaa_line == '#!' ]]
}

# Becomes the command of the request whose words it gets. Both streams begin with the request's number.
drmaa_exec() {
  printf '\n%s %s %s %s\n' "$drmaa_marker" "$1" "$4" "$BASHPID" >&2
  printf '%s ' "$1"
  [[ -z $5 ]] || umask "$5"
  [[ -z $6 ]] || cd -- "$6" 2>/dev/null || cd ~ 2>/dev/null
  [[ -z $7 ]] || export $7
  # A here-string saves a process, but may need room for a temporary file.
  [[ -z $8 ]] || { exec <<<"$8"; } 2>/dev/null || exec < <(printf '%s\n' "$8")
  [[ -z $drmaa_locale ]] || { LC_ALL=$drmaa_locale; } 2>/dev/null
  exec ${drmaa_setsid:+"$drmaa_setsid"} "$drmaa_program" "${@:10}" 45<&- 46>&- 47>&- 48>&- 49>&-
}

# Waits for one request, whose words are NUMBER ACTION LATEST-START SECONDS UMASK FOLDER VARIABLES INPUT PROGRAM ARGUMENT...
drmaa_take_request() {
  printf + >&47
  drmaa_lock 46 || return
  drmaa_read_request
  drmaa_status=$?
  printf . >&46
  if ((drmaa_status)); then
    printf q >&47
    return 1
  fi
  printf - >&47
  drmaa_unescape
  set -- "${drmaa_words[@]}"
  printf -v drmaa_now '%(%s)T' -1
  if ((drmaa_now > $3)); then
    drmaa_reply late "$1 "
  elif ! drmaa_find "$9"; then
    drmaa_reply missing "$1 "
  elif [[ $2 == find ]]; then
    drmaa_reply found "$1 $drmaa_program"
  elif [[ $2 == wrapper ]] || { [[ $2 == run ]] && drmaa_is_script; }; then
    # A site's wrapper may leave a child behind that keeps stdout open, so its end is marked. The `!` retires the worker,
    # as such a child could also write into the next command's stderr.
    printf !
    set -o pipefail
    {
      (drmaa_exec "$@")
      drmaa_status=$?
      echo "$drmaa_marker"
      exit "$drmaa_status"
    } | LC_ALL=C sed "\\|$drmaa_marker\$|{s|||;q;}"
  else
    drmaa_exec "$@"
  fi
}

# The marker and the status end the command's stderr, which a child of the command may keep open. One short line of
# output goes with them, and saves a reply.
drmaa_relay_output() {
  drmaa_output=
  drmaa_output=$(drmaa_take_request)
  drmaa_status=$?
  [[ -n $drmaa_output ]] || return "$drmaa_status"
  drmaa_first=${drmaa_output::1}
  # With a pattern, this would take time that is quadratic in the length.
  [[ $drmaa_first != ! ]] || drmaa_output=${drmaa_output:1}
  if ((${#drmaa_output} > 100)) || [[ $drmaa_output == *$'\n'* ]]; then
    echo "$drmaa_marker$drmaa_status" && drmaa_reply output "$drmaa_output"
  else
    echo "$drmaa_marker$drmaa_status ${drmaa_output#* }"
  fi && [[ $drmaa_first != ! ]]
}

# Passes each line on at once, and kills a command that runs for too long.
drmaa_relay_errors() {
  drmaa_line=
  # What an earlier command left behind may still write.
  until [[ $drmaa_line == "$drmaa_marker" ]]; do read -r drmaa_line drmaa_id drmaa_seconds drmaa_pid || return; done
  [[ -n $drmaa_id ]] || return
  drmaa_end=$((SECONDS + drmaa_seconds + 1))
  while ((drmaa_left = drmaa_end - SECONDS, drmaa_left > 0)) && IFS= read -r -t "$drmaa_left" drmaa_line; do
    if [[ $drmaa_line == *"$drmaa_marker"* ]]; then
      drmaa_reply exited "$drmaa_id $drmaa_pid $drmaa_line"
      return
    fi
    drmaa_reply error "$drmaa_id $drmaa_line"
  done
  kill -KILL -- "-$drmaa_pid" 2>/dev/null || kill -KILL "$drmaa_pid" 2>/dev/null
  drmaa_reply killed "$drmaa_id "
}

# Starts a worker. With `true` it serves any number of requests in turn, and with `false` only one.
drmaa_start_worker() {
  {
    exec 44>&-
    while drmaa_relay_errors && "$1"; do :; done < <(
      exec 2>&1
      while drmaa_relay_output && "$1"; do :; done
      # The marker alone says that no command follows.
      printf '\n%s\n' "$drmaa_marker" 2>/dev/null
    )
  } &
  disown
}

cd /
drmaa_setsid=$(type -P setsid)
while IFS= read -r -d '' drmaa_line; do
  drmaa_reply variable "0 $drmaa_line"
done < <([[ -z $drmaa_locale ]] || LC_ALL=$drmaa_locale; env -0)
read -r -d '' drmaa_map </proc/self/uid_map
read -r drmaa_boot </proc/sys/kernel/random/boot_id
drmaa_reply greeting "$(printf '%s\n' "0 $EUID" "$(id -un)" "$HOSTNAME" "$drmaa_boot" "$drmaa_setsid" "$drmaa_first_path" "$drmaa_map")"

# The first request has the jobs' PATH and the folders in which to find programs, and the second the variables to remove.
drmaa_read_request && drmaa_unescape || exit
export PATH=${drmaa_words[0]}
drmaa_folders=("${drmaa_words[@]:1}")
drmaa_read_request && drmaa_unescape || exit
unset -v -- "${drmaa_words[@]}"

# Two workers take turns, so that one has already forked when a request comes. More are started while all are busy.
drmaa_start_worker true
drmaa_start_worker true
drmaa_idle=0 drmaa_stalls=0
# A request that nobody takes means that a worker was killed or could not start, and so does a silent timer. The shell
# then ends, and the library logs in again.
while ((drmaa_stalls < 2)) && read -r -N 1 -t 15 -u 47 drmaa_event; do
  [[ $drmaa_event == t ]] || drmaa_stalls=0
  case $drmaa_event in
  +) ((++drmaa_idle)) ;;
  -) ((--drmaa_idle)) || drmaa_start_worker false ;;
  t) read -t 0 -u 45 && ((++drmaa_stalls)) ;;
  *) break ;;
  esac
done
drmaa_close_locks
