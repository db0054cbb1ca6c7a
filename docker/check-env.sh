#!/bin/sh
case "${POSTGRES_PASSWORD:-}" in *[][@/?#%[:space:]]*)
    echo "The database's password goes into a URL. Set POSTGRES_PASSWORD in .env, to letters and digits." >&2
    exit 1
esac

# Compose treats a $ outside single quotes as a variable, so it would read the key k$ecret9 as k.
# Refuse to start in that case. The message names the setting, but never shows its value.
lines=$(sed 's/\$\$//g' "$1") || exit 1
names=$(printf '%s\n' "$lines" | grep -v -E "^[[:space:]]*#|^[^=:]*[=:][[:space:]]*'" | sed -n 's/^\([^=:]*\)[=:].*\$.*/\1/p')
[ -z "$names" ] && exit 0
echo "In .env, a \$ would cut short the value of:" $names >&2
echo "Put each such value in single quotes, as in NAME='va\$lue'." >&2
exit 1
