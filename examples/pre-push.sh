#!/bin/sh
# A pre-push hook. `treegate check` includes uncommitted edits, so this first makes sure that your files are what is pushed.
pushed=
while read -r ref id _; do
    [ "$ref" = "(delete)" ] && continue
    pushed=yes
    if [ "$(git rev-parse "$id^{commit}")" != "$(git rev-parse HEAD)" ] ||
        [ -n "$(git status --porcelain --untracked-files=normal)" ]; then
        echo "pre-push: push $ref from a clean checkout of it" >&2
        exit 1
    fi
done
[ -z "$pushed" ] || exec treegate check
