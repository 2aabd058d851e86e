# Runs commands for the library, several at once, until its input ends. protocol.rs has the formats. `$0` is the marker.
#
# A request is only ever split into words and unescaped, and never evaluated. Jobs inherit this shell's exported
# variables, so all of its own have a prefix.

export -n drmaa_server drmaa_first_path
set +o posix
unset TMOUT
drmaa_locale=${LC_ALL-}
LC_ALL=C
# Requests come from 46, and replies go to 49. A worker tells the main loop through the pipe 47 that it has taken a
# request. The pipe 48 holds one byte while nobody writes a reply.
exec 46<&0 49>&1 47<> <(:) 48<> <(:) </dev/null >/dev/null || exit
printf . >&48

# KIND TEXT
drmaa_reply() {
  trap : PIPE
  read -r -N 1 -u 48 _
  printf '\n%s %s %(%s)T %s\n%s%s' "$0" "$1" -1 "${#2}" "$2" "$0" >&49 2>/dev/null
  printf . >&48
}

drmaa_read_request() {
  read -r -u 46 drmaa_size && read -r -u 46 -N "$drmaa_size" drmaa_request
}

# Puts the words of the request into `drmaa_words`.
drmaa_unescape() {
  drmaa_words=()
  for drmaa_word in $drmaa_request; do
    printf -v drmaa_word %b "${drmaa_word#=}"
    drmaa_words+=("$drmaa_word")
  done
}

# Sets `drmaa_program` to the path of a program.
drmaa_find() {
  for drmaa_folder in "${drmaa_folders[@]}"; do
    drmaa_program=$drmaa_folder/$1
    [[ -f $drmaa_program && -x $drmaa_program ]] && return
  done
  return 1
}

# Waits for one request, and becomes its command. Both streams begin with the request's number.
# The words are NUMBER ACTION LATEST-START SECONDS UMASK FOLDER VARIABLES INPUT PROGRAM ARGUMENT...
drmaa_take_request() {
  if ! drmaa_read_request; then
    printf q >&47
    return
  fi
  printf . >&47
  drmaa_unescape
  set -- "${drmaa_words[@]}"
  printf -v drmaa_now '%(%s)T' -1
  if ((drmaa_now > $3)); then
    drmaa_reply late "$1 "
  elif ! drmaa_find "$9"; then
    drmaa_reply missing "$1 "
  elif [[ $2 == find ]]; then
    drmaa_reply found "$1 $drmaa_program"
  else
    echo "$1 $4 $BASHPID" >&2
    printf '%s ' "$1"
    [[ -z $5 ]] || umask "$5"
    [[ -z $6 ]] || cd -- "$6" 2>/dev/null || cd ~ 2>/dev/null
    [[ -z $7 ]] || export $7
    [[ -z $drmaa_locale ]] || LC_ALL=$drmaa_locale
    exec ${drmaa_setsid:+"$drmaa_setsid"} "$drmaa_program" "${@:10}" <<<"$8" 46<&- 47>&- 48>&- 49>&-
  fi
}

# The marker ends the command's stderr, which a child of the command may keep open.
drmaa_relay_output() {
  exec 2>&1
  drmaa_output=$(drmaa_take_request)
  drmaa_status=$?
  [[ -n $drmaa_output ]] || return
  echo "$0$drmaa_status"
  drmaa_reply output "$drmaa_output"
}

# Passes each line on at once, and kills a command that runs for too long.
drmaa_relay_errors() {
  read -r drmaa_id drmaa_seconds drmaa_pid || return
  drmaa_reply started "$drmaa_id $drmaa_pid"
  drmaa_end=$((SECONDS + drmaa_seconds + 1))
  while ((drmaa_left = drmaa_end - SECONDS, drmaa_left > 0)) && IFS= read -r -t "$drmaa_left" drmaa_line; do
    if [[ $drmaa_line == *"$0"* ]]; then
      drmaa_reply exited "$drmaa_id ${drmaa_line##*"$0"} ${drmaa_line%"$0"*}"
      return
    fi
    drmaa_reply error "$drmaa_id $drmaa_line"
  done
  kill -KILL -- "-$drmaa_pid" 2>/dev/null || kill -KILL "$drmaa_pid" 2>/dev/null
  drmaa_reply killed "$drmaa_id "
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

# Each worker is started before its request comes, so that no caller waits for the forks.
drmaa_taken=.
while [[ $drmaa_taken == . ]]; do
  drmaa_relay_errors < <(drmaa_relay_output) &
  disown
  read -r -N 1 -u 47 drmaa_taken
done
