"""Makes a shell report the failure of any program in a pipeline, and not only of the last.

Otherwise `python train.py | tee log` succeeds after a crash, and an early value becomes the score.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

_HAVE_PIPEFAIL = ("bash", "zsh", "ksh")
_MAY_LACK_PIPEFAIL = ("sh", "dash", "ash")
_PIPE = re.compile(r"(?<![|>\\])\|(?!\|)")
# Debian's and Ubuntu's sh has no such option, but both always have bash, which can stand in for it.
_WITH_PIPEFAIL = """
"$0" -c 'set -o pipefail' 2>/dev/null && exec "$0" -o pipefail "$@"
command -v bash >/dev/null && exec bash --posix -O xpg_echo -o pipefail "$@"
echo "seedsweep: $0 has no pipefail option, so the pipe in this command would hide a crash." \\
  "Install bash, or remove the pipe." >&2
exit 126
"""


def is_shell(program: str) -> bool:
    return _name(program) in _HAVE_PIPEFAIL + _MAY_LACK_PIPEFAIL


def with_pipefail(argv: list[str], read: Callable[[str], bytes]) -> list[str]:
    """The same command, with that option if it runs a shell script that has a pipe."""
    command = _interpreter(argv[0], read) + argv
    # The shell may come after a wrapper, as in `conda run -n mine bash train.sh`.
    for place, shell in enumerate(command):
        arguments = command[place + 1 :]
        if is_shell(shell) and _PIPE.search(_script(arguments, read)):
            if _name(shell) in _MAY_LACK_PIPEFAIL:
                return [*command[:place], "/bin/sh", "-c", _WITH_PIPEFAIL, shell, *arguments]
            # Bash wants options such as --login first.
            end = place + 1 + len([*takewhile(re.compile(r"--\w").match, arguments)])
            return [*command[:end], "-o", "pipefail", *command[end:]]
    return argv


def _name(program: str) -> str:
    return program.rpartition("/")[2]


def _interpreter(program: str, read: Callable[[str], bytes]) -> list[str]:
    """What the first line of a shell script names."""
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
