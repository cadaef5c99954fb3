# shellcheck shell=sh
# Runs one commit hook in a slot, where HEAD is the commit's parent and the index has its files.
# It finds its inputs in $TMPDIR/.hook, and leaves its results in the git dir.
#
# The arguments are the hook's name, the file for the message, and the hook's own arguments.
set -e
inputs=$TMPDIR/.hook hook=$1 message=$2
shift 2
read_input() { cat "$inputs/$1"; }

if [ -s "$inputs/branch" ]; then
    git -c core.hooksPath=/dev/null update-ref "$(read_input branch)" HEAD
    git -c core.hooksPath=/dev/null symbolic-ref HEAD "$(read_input branch)"
fi
[ ! -s "$inputs/merged" ] || read_input merged > .git/MERGE_HEAD
read_input message > "$message"

# A sandbox that can mount has put these folders of the checkout in place already.
while IFS= read -r path; do
    echo "/$path" >> .git/info/exclude
    [ -e "$path" ] || { mkdir -p "$(dirname "$path")" && ln -s "$(read_input checkout)/$path" "$path"; }
done < "$inputs/borrowed"

if [ -s "$inputs/in-git-dir" ]; then
    folder=$inputs/git-dir/$(read_input in-git-dir)
    [ ! -d "$folder" ] || cp -RP "$folder/." .git/hooks
fi
git config core.hooksPath "$(read_input folder)"

# Pre-commit writes to the list of what its cache holds, and the cache can only be read.
if [ -f "${PRE_COMMIT_HOME-}/db.db" ]; then
    mkdir -p "$TMPDIR/pre-commit"
    cp "$PRE_COMMIT_HOME/db.db" "$TMPDIR/pre-commit"
    export PRE_COMMIT_HOME="$TMPDIR/pre-commit"
fi

before=$(git write-tree)
status=0
# shellcheck disable=SC2046 # There is one option, or none.
GIT_EDITOR=: GIT_INDEX_FILE=.git/index git hook run $(read_input options) "$hook" -- "$@" || status=$?
if [ "$status" != 0 ]; then
    git diff --quiet || { echo 'The hook has made these edits, which are not kept:'; git --no-pager diff --no-color; }
    exit "$status"
fi
after=$(git write-tree)
if [ "$after" != "$before" ]; then
    git -c user.name=treegate -c user.email=treegate@localhost commit-tree -m hook -p HEAD "$after" > .git/HOOK_RESULT
fi
