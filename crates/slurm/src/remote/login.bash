# The first script that the remote bash reads. It takes on the variables and limits of a login shell, and then
# replaces itself with the server. `drmaa_server` and `drmaa_name` have been set before it.

export -n SHELLOPTS BASHOPTS
set +o posix
unset TMOUT
shopt -s extglob
drmaa_first_path=$PATH

# The profile runs apart, so that it can neither read a request nor write into a reply, and may exit or exec.
drmaa_describe='{
  builtin export -p
  builtin declare -fx
  for flag in c d f l m n s t u v; do builtin echo "ulimit -S -$flag $(builtin ulimit -S -$flag)"; done
  builtin printf "\0"
} >&48'
if IFS= read -r -d '' drmaa_login < <("$BASH" -l -c "$drmaa_describe" 48>&1 </dev/null &>/dev/null); then
  eval "$drmaa_login" 2>/dev/null
fi

builtin export -n SHELLOPTS BASHOPTS
builtin export drmaa_server drmaa_first_path
builtin exec "$BASH" --norc -p -c 'eval "$drmaa_server"' "$drmaa_name"
