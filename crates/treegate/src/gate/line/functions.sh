# shellcheck shell=sh
# These come before a gate's line, joined by semicolons. They use only what is built into the shell.

# The gate may write beside this file.
treegate_notes=$TREEGATE_CHANGED

# Ends this shell with the status $1 and the reason $2, and fails the gate even if it is a subshell.
treegate_fail() {
    printf 'treegate: %s\n' "$2" >&2
    echo "$1" >| "$treegate_notes.failed"
    exit "$1"
}

# Comes after the command $2, whose status is $1. A closed pipe gives 141.
treegate_check() {
    [ "$1" = 0 ] || [ "$1" = 141 ] || treegate_fail "$1" "\`$2\` failed, which ends the gate"
    [ ! -s "$treegate_notes.failed" ] || exit 1
    return "$1"
}

# Comes before command number $2, in the subshell that feeds a pipe. It leaves the status $1 as it is.
treegate_watch() {
    treegate_note=$treegate_notes.$2
    : >| "$treegate_note"
    trap 'echo $? >| "$treegate_note"' EXIT
    return "$1"
}

# Comes after a pipe whose status is $1, once for each command $3 that fed it and has the number $2.
# If the pipe has failed anyway, that command counts only with a status of $4 or more.
treegate_fed() {
    read -r treegate_status < "$treegate_notes.$2" || treegate_status=1
    [ "$treegate_status" != 0 ] && [ "$treegate_status" != 141 ] || return "$1"
    [ "$1" = 0 ] || [ "$treegate_status" -ge "$4" ] || return "$1"
    treegate_fail "$treegate_status" "\`$3\` failed in a pipe"
}
