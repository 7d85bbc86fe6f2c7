"""Stops a shell from hiding a crash, which would make an early value the run's score.

A pipeline is made to fail if any of its programs fails, as in `python train.py | tee log`. Bash
also reports each failed step that the script did not check, as in `python train.py; echo done`.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

_HAVE_PIPEFAIL = ("bash", "zsh", "ksh")
_MAY_LACK_PIPEFAIL = ("sh", "dash", "ash")
_PIPE = re.compile(r"(?<![|>\\])\|(?!\|)")
_STEPS = re.compile(r"[;\n]\s*\S|\.(?:ba)?sh\b")
FAILED_STEP = re.compile(r"seedsweep-failed-step (\d+) (.*)\n")
"""The line that bash prints for a failed step, with its exit code and its place in the script."""

# Every bash of a run reads this first, as BASH_ENV. SHELLOPTS would reach them too, but would also
# hand one script's `set -eu` to the next. Descriptor 217 is the run's output, whatever a script
# redirects; a shell that Python starts lacks it, and is left alone, as are installed programs.
# Bash raises ERR unless `||`, `&&`, `if` or the like tests the step. DEBUG then comes before the
# next step, which may still ask for `$?`.
_STARTUP = r"""
[ -z "${SEEDSWEEP_BASH_ENV-}" ] || [ -n "${SEEDSWEEP_SH-}" ] || . "$SEEDSWEEP_BASH_ENV"
_seedsweep_next() {
  case $BASH_COMMAND in echo*|printf*) ;; *'$?'*|*PIPESTATUS*) _seedsweep_step= ;; esac
  [ -z "$_seedsweep_step" ] || echo "seedsweep-failed-step $_seedsweep_step" >&217 || :
  _seedsweep_step=
}
[ -z "${SEEDSWEEP_TOP-}" ] || exec 217>&1
if [[ -n ${SEEDSWEEP_TOP-} || $0 != /* || $0 == *.sh ]] && { : >&217; } 2>/dev/null; then
  set -o pipefail -o errtrace
  trap '{ _seedsweep_step="$? line $LINENO of ${BASH_SOURCE:-the command}"
    [[ -o errexit ]] || trap "{ _seedsweep_next; trap - DEBUG; } 2>/dev/null" DEBUG
  } 2>/dev/null' ERR
  sh() { SEEDSWEEP_SH=1 bash "$@" || return; }
fi
[ -z "${SEEDSWEEP_SH-}" ] || { shopt -s xpg_echo; set -o posix; }
unset SEEDSWEEP_SH SEEDSWEEP_TOP
"""
_EXEC_WITH_STARTUP = 'SEEDSWEEP_TOP=1 SEEDSWEEP_BASH_ENV="${BASH_ENV-}" BASH_ENV="$startup" exec'
_AS_BASH = f'startup=$1; shift; {_EXEC_WITH_STARTUP} "$0" "$@"'
# Debian's and Ubuntu's sh has neither pipefail nor ERR, but both have bash, which can stand in.
_AS_SH = f"""
startup=$1; shift
command -v bash >/dev/null && SEEDSWEEP_SH=1 {_EXEC_WITH_STARTUP} bash "$@"
"""
_WITH_PIPEFAIL = """
"$0" -c 'set -o pipefail' 2>/dev/null && exec "$0" -o pipefail "$@"
echo "seedsweep: $0 has no pipefail option, so the pipe in this command would hide a crash." \\
  "Install bash, or remove the pipe." >&2
exit 126
"""


def is_shell(program: str) -> bool:
    return _name(program) in _HAVE_PIPEFAIL + _MAY_LACK_PIPEFAIL


def may_hide_crash(argv: list[str], read: Callable[[str], bytes]) -> bool:
    return _shell_call(argv, read) is not None


def with_crash_detection(argv: list[str], read: Callable[[str], bytes], startup: Path) -> list[str]:
    """Returns the command to start instead. A shell then reads `startup`, which this writes."""
    if not (call := _shell_call(argv, read)):
        return argv
    wrapper, (shell, *arguments), has_pipe = call
    startup.write_text(_STARTUP)
    startup.chmod(0o644)  # In a pod, another user may run the command.
    if _name(shell) in _MAY_LACK_PIPEFAIL:
        script = _AS_SH + (_WITH_PIPEFAIL if has_pipe else 'exec "$0" "$@"')
        return [*wrapper, "/bin/sh", "-c", script, shell, str(startup), *arguments]
    # Bash wants options such as --login first.
    end = len([*takewhile(re.compile(r"--\w").match, arguments)])
    arguments[end:end] = ["-o", "pipefail"]
    start = ["-c", _AS_BASH, shell, str(startup)] if _name(shell) == "bash" else []
    return [*wrapper, shell, *start, *arguments]


def _shell_call(
    argv: list[str], read: Callable[[str], bytes]
) -> tuple[list[str], list[str], bool] | None:
    """For a script of several steps: the words before its shell, the rest, and `has_pipe`."""
    command = _interpreter(argv[0], read) + argv
    # The shell may come after a wrapper, as in `conda run -n mine bash train.sh`.
    for position, word in enumerate(takewhile(lambda word: not word.endswith(".py"), command)):
        script = _script(command[position + 1 :], read) if is_shell(word) else ""
        if (has_pipe := bool(_PIPE.search(script))) or _STEPS.search(script):
            return command[:position], command[position:], has_pipe
    return None


def _name(program: str) -> str:
    return program.rpartition("/")[2]


def _interpreter(program: str, read: Callable[[str], bytes]) -> list[str]:
    """Returns the interpreter that a shell script's `#!` line names, with its argument."""
    first = _text(program, read).partition("\n")[0] if program.endswith((".sh", ".bash")) else ""
    return first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []


def _script(arguments: list[str], read: Callable[[str], bytes]) -> str:
    """The text that a shell runs when it gets these arguments."""
    words, inline = iter(arguments), False
    for word in words:
        if not word.startswith(("-", "+")):
            return word if inline else _text(word, read)
        if not word.startswith("--"):
            inline |= "c" in word
            if word[-1] in "oO":
                next(words, None)  # The option's name.
    return ""


def _text(file: str, read: Callable[[str], bytes]) -> str:
    with suppress(OSError):  # Starting the command will say what is wrong.
        return read(file).decode(errors="replace")
    return ""
