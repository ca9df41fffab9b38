# Sourced by the other scripts. Progress goes to standard error, so that results stay clean.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=$ROOT/.venv

find_python() {
  for candidate in python3 python3.13 python3.12 python3.11 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[1-9]*/bin/python; do
    if "$candidate" -c 'import sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "cfgx needs Python 3.11 or later, and none was found." >&2
  return 2
}

# The stamp is a copy of pyproject.toml, written last: an interrupted or outdated set-up is done again.
prepare_venv() {
  local extras=$1 python
  local stamp=$VENV/installed${extras:+-dev}
  cmp -s "$ROOT/pyproject.toml" "$stamp" && return
  echo "Setting up $VENV" >&2
  python=$(find_python)
  [ -x "$VENV/bin/pip" ] || "$python" -m venv "$VENV" >&2
  "$VENV/bin/pip" install --quiet --disable-pip-version-check --editable "$ROOT$extras" >&2
  "$VENV/bin/python" -m compileall -q "$ROOT/cfgx" >&2
  cp "$ROOT/pyproject.toml" "$stamp"
}
