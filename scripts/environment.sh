# Sourced by the other scripts: makes .venv in the checkout, and puts it on PATH.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Installs the Debian packages that are missing when run as root, and names them otherwise.
system_packages() {
    command -v apt-get >/dev/null || return 0
    local package missing=()
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if [ "$(id -u)" -ne 0 ]; then
        echo "If a step below fails or is skipped, run: sudo apt-get install ${missing[*]}" >&2
        return 0
    fi
    echo "Installing ${missing[*]}"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# empty_environment FOLDER
empty_environment() {
    local python=${PYTHON:-python3} venv=$1
    if [ ! -x "$venv/bin/pip" ]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "hvbench needs Python 3.11 or newer. Name one: PYTHON=python3.11 $0" >&2
            exit 2
        fi
        "$python" -c 'import ensurepip' 2>/dev/null || system_packages python3-venv
        "$python" -m venv "$venv"
    fi
}

# python_environment EXTRAS [FOLDER]
python_environment() {
    local venv=${2:-$checkout/.venv} extra="[$1]"
    empty_environment "$venv"
    export PATH="$venv/bin:$PATH"
    # Python compiles each module once, when it is first imported, which is far quicker than pip compiling all 3 GB.
    unset PYTHONDONTWRITEBYTECODE
    if ! cmp -s "$checkout/setup.cfg" "$venv/installed$extra"; then
        echo "Installing hvbench and TensorFlow into $venv (about 3 GB)"
        pip install --quiet --no-compile --editable "$checkout$extra"
        cp "$checkout/setup.cfg" "$venv/installed$extra"
    fi
}
