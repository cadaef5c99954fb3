# Runs gates on a machine of the cluster, in the root of the action's files. Treegate adds the lines
# that call these functions, and reads what they leave in `outputs`. It needs only POSIX's shell, with
# GNU's or BusyBox's basic programs.
# shellcheck shell=sh disable=SC2016 # The lines in single quotes are for inner shells.

root=${PWD%/}
own=$root/treegate work=$root/treegate-checkout original=$root/treegate-original out=$root/outputs
results='' failed='' is_clean=true has_times=true

give_up() {
    echo "$1" >&2
    exit 1
}

# Makes the file $1, and waits until whatever is written next will be newer than it. If that takes
# seconds, the file system keeps no times. Every file then counts as written, and is read.
mark() {
    : > "$1" || give_up "it cannot write beside the files"
    waits=0
    while $has_times && : > "$own/probe" && [ -z "$(find "$own/probe" -newer "$1")" ]; do
        [ $((waits += 1)) -lt 500 ] || has_times=false newer='! -path'
        sleep 0.005
    done
    # This makes its folder newer too, which `look` has to find.
    rm -f "$own/probe"
}

# Is given the key by which treegate knows the results for its own.
begin() {
    key=$1
    export PATH
    for program in cat cp date env find grep ln mkdir mv readlink rm sha256sum sleep sort timeout xargs; do
        command -v $program > /dev/null || give_up "it has no program called $program"
    done
    export TMPDIR="$root/tmp" XDG_CACHE_HOME="$root/tmp/cache"
    [ -w "${HOME-}" ] && [ "$HOME" != / ] || export HOME="$TMPDIR/home"
    mkdir -p "$out" "$root/notes" "$XDG_CACHE_HOME" "$HOME" || give_up "it cannot write beside the files"
    cd "$work" || give_up "it lacks the project's files"
    export TREEGATE_WORKTREE="$work" TREEGATE_CHANGED="$own/changed" TREEGATE_PORT=$((20000 + $$ % 10000))
    # Git must not take a repository of the machine's for the project's.
    export GIT_CEILING_DIRECTORIES="$root/"
    # Some clusters have a command ignore SIGPIPE. A closed pipe would then look like a failure.
    default_signals=--default-signal=PIPE
    env "$default_signals" true 2> /dev/null || default_signals=''
    # Unlike the time of the last write, the time of the last change cannot be set back.
    newer=-cnewer
    find . -prune -cnewer . > /dev/null 2>&1 || newer=-newer
}

repair() {
    "$@" > /dev/null || give_up "\`$1 $2\` failed while it got the files ready"
}

# For an action that has no repository. A line such as `! git grep TODO` passes when git fails, so no
# verdict counts once a command has looked for one. It finds a repository whose settings are a named
# pipe, and opening that gives it away, whatever its environment is and wherever its output goes.
listen_for_git() {
    pipe=''
    for folder in "$root/notes" /dev/shm /tmp; do
        mkfifo "$folder/treegate-$key-$$" 2> /dev/null && pipe=$folder/treegate-$key-$$ && break
    done
    [ -n "$pipe" ] || miss_git
    repair mkdir -p .git/objects .git/refs
    repair ln -s "$pipe" .git/config
    echo 'ref: refs/heads/main' > .git/HEAD
    while { : > "$root/notes/git"; } 3> "$pipe"; do :; done < /dev/null > /dev/null 2>&1 &
    listener=$!
    trap 'kill "$listener"; rm -f "$pipe"' EXIT
}

# Treegate then sends the action again, with a repository.
miss_git() {
    : > "$out/missed-git"
    give_up "git found no repository"
}

# Makes the commit $1 HEAD, and the tree $2 the index. A machine may have only programs that read a
# repository by themselves.
show_in_git() {
    command -v git > /dev/null || return 0
    repair git update-ref --no-deref HEAD "$1"
    repair git read-tree "$2"
    git update-index -q --refresh
}

open_submodule() {
    repair git -C "$1" read-tree HEAD
    repair git -C "$1/.." config submodule.active .
    git -C "$1" update-index -q --refresh
}

# Undoes what the last `look` has found, from a second copy of the candidate. Whatever this misses
# is found by the next `look`, and so cannot let a gate pass.
put_back() {
    $has_times || { repair cp -RPpf "$original/." . && return; }
    repair xargs -0 /bin/sh -c '
        exists() { [ -e "$1" ] || [ -h "$1" ]; }
        is_folder() { [ -d "$1" ] && [ ! -h "$1" ]; }
        copy() { ! exists "$0/$1" || { rm -rf "$1" && cp -RPp "$0/$1" "$1"; } || exit 1; }
        for path; do
            case $path in ..*) continue ;; esac
            is_folder "$path" && is_folder "$0/$path" || { copy "$path"; continue; }
            for inner in "$0/$path"/* "$0/$path"/.*; do
                exists "$path/${inner##*/}" || copy "$path/${inner##*/}"
            done
        done' "$original" < "$root/notes/written"
}

# From here on, no file of the candidate may change. $1 has quoted options for `find`, which make it
# pass over folders that hold none.
freeze() {
    skip=$1
    mark "$own/frozen"
    # A file system that fetches folders when they are read is then done before `look` needs it.
    find . -newer . > /dev/null 2>&1 &
    reader=$!
}

# Prints all that has been written since then. On such a file system, several searches at once take
# half the time. Each has a file of its own, so that their output is not mixed.
list_written() {
    [ -z "$reader" ] || kill "$reader"
    reader=
    rm -f "$root"/notes/found-*
    eval "find . -maxdepth 2 $skip $newer"' "$own/frozen" -print0'
    { eval "find . -maxdepth 2 $skip -type d -path './*/*' -print0"; printf '../treegate\0'; } |
        root=$root own=$own xargs -0 -P 4 -n 40 /bin/sh -c \
            'exec find "$@" '"$skip $newer"' "$own/frozen" -print0 >> "$root/notes/found-$$"' sh
    cat "$root"/notes/found-*
}

# Runs `find` with the tests $1 on each path in the file $2.
each() {
    xargs -0 /bin/sh -c 'find "$@" '"$1" sh < "$2"
}

# Describes all that has been written, and all that is beside it, in the files $1.seen and $1.sums.
# Treegate compares that with the candidate. Its own folder is there to show that this works.
look() {
    list_written > "$root/notes/written"
    each '-maxdepth 1 -print0' "$root/notes/written" | sort -zu > "$root/notes/near"
    {
        xargs -0 printf 'w%s\0' < "$root/notes/written"
        each '-prune -type d -exec printf "d%s\0" {} +' "$root/notes/near"
        each '-prune -type f -perm -100 -exec printf "x%s\0" {} +' "$root/notes/near"
        each '-prune -type l -exec printf "l%s\0t" {} \; -exec readlink {} \; -exec printf "\0" \;' "$root/notes/near"
    } > "$1.seen"
    each '-prune -type f -exec sha256sum {} +' "$root/notes/near" > "$1.sums"
} 2> /dev/null

# Keeps the files beneath $1 that match $2 and that the gate has written. Each is named by the hash
# of its path, since a cluster cannot send every name back.
keep() {
    mkdir -p "$try.kept"
    # shellcheck disable=SC2086 # $newer may be two words.
    find "$1" -type f $newer "$own/began" \( -path "$2" -o -path "$2/*" \) -exec /bin/sh -c 'for file; do
        name=$(printf %s "$file" | sha256sum) && cp "$file" "$0/${name%% *}" && printf "%s\0" "$file"
    done' "$try.kept" {} + >> "$try.names"
} 2> /dev/null

# Keeps the files that test runners were asked for. Their names are plain.
keep_results() {
    for file in "$TREEGATE_CHANGED".results-*; do
        [ ! -f "$file" ] || mv "$file" "$try.results-${file##*.results-}"
    done
}

# Runs one command until it passes or has had all of its tries. It is skipped if one of its blockers,
# which are numbers of earlier ones, has failed. Its variables come before the command.
run() {
    number=$1 blockers=$2 tries=$3 seconds=$4 dir=$5
    shift 5
    for blocker in $blockers; do
        case "$failed " in *" $blocker "*) return ;; esac
    done
    count=0
    while [ $((count += 1)) -le "$tries" ]; do
        try=$out/$number-$count
        "before_$number"
        began=$(date +%s.%N)
        /bin/sh -c 'echo $$ > "$0" && cd "./$1" && shift && exec timeout -s KILL "$@"' \
            "$root/notes/group" "$dir" "$seconds" env ${default_signals:+"$default_signals"} "$@" < /dev/null > "$try.log" 2>&1
        status=$?
        results="$results$number $status $began $(date +%s.%N)
"
        kill -KILL "-$(cat "$root/notes/group")" 2> /dev/null
        [ ! -e "$root/notes/git" ] || miss_git
        look "$try"
        "after_$number"
        [ $status = 0 ] && return
        is_clean=false
    done
    failed="$failed $number"
}

# It exits with 0 only if every try has passed, so that no cluster remembers anything else.
finish() {
    printf '%s\n%s' "$key" "$results" > "$out/results" && printf %s "$work" > "$out/place" && $is_clean
    exit
}
