"""Runs in the user's own Python, found through PYTHONPATH, and notes what the program reads.

It needs nothing but the standard library of Python 3.8, imports nothing that Python has not
loaded already, and must never raise into the program. Each line of the file $SEEDSWEEP_TRACE is
`TIME EVENT PATH STAMP CONTENT`, with path and content in hexadecimal; see ../trace.py. A server
that forks for each run can call `install` itself, and set `trace` anew in each child.
"""

from __future__ import annotations

import _thread
import os
import stat
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType
    from typing import Any

# Small files are copied as they are opened, so that a later edit cannot hide what was read.
_LARGEST_COPY, _ALL_COPIES = 2**19, 2**23
_MOST_FOUND = 5000
# After so many files in a folder, or one or two levels down, the folder counts in their place.
_MANY_FILES = (256, 1024, 4096)
_NEVER_INPUTS = ("/.git/", "/torchinductor_", "/.triton/", "/.nv/")
SYSTEM = (
    "/proc/", "/sys/", "/etc/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/usr/bin/", "/usr/sbin/",
    "/usr/lib/", "/usr/lib64/", "/usr/share/", "/usr/include/", "/usr/local/bin/",
    "/usr/local/cuda",
)  # fmt: skip
_STANDARD = os.path.dirname(os.__file__) + "/"
_WRITING = os.O_WRONLY | os.O_RDWR
_SEARCHERS = ("importlib", "_frozen_importlib", "pkgutil", "pkg_resources", "zipimport")
_HDF5, _READ_FOLDERS = ("h5py", "tables"), ("pyarrow", "polars")
_stat, _fsencode = os.stat, os.fsencode

trace = os.environ.get("SEEDSWEEP_TRACE", "")
_project = os.environ.get("SEEDSWEEP_PROJECT", "") + "/"
_busy: set[int] = set()
_noted: set[tuple[str, str]] = set()
_counted_whole: set[str] = set()
_room = _ALL_COPIES
_copying_environment: object = None
_globs: dict[str, set[str]] = {}


class Crowds:
    """Finds the folders of which many files are read, but never the project or one above it."""

    def __init__(self, project: str) -> None:
        self._project = project.rstrip("/") + "/"
        self._files: dict[tuple[str, int], set[str]] = {}

    def add(self, path: str) -> str:
        """The crowded folder that holds the file, if there is one by now."""
        folder, found = path, ""
        for level, most in enumerate(_MANY_FILES):
            folder = folder.rpartition("/")[0]
            if self._project.startswith(folder + "/") or path.endswith(".py"):
                break
            files = self._files.setdefault((folder, level), set())
            if len(files) >= most:
                found = folder
            elif not found:
                files.add(path)
        return found


_crowds = Crowds(_project)


def source_of(path: str) -> str:
    """For a file in __pycache__."""
    folder, base = os.path.split(path)
    return f"{os.path.dirname(folder)}/{base.partition('.')[0]}.py"


def _note(event: str, path: str = "", stamp: str = "", content: bytes | None = None) -> None:
    copy = "-" if content is None else content.hex()
    line = f"{time.time_ns()} {event} {_fsencode(path).hex()} {stamp} {copy}\n"
    # Opened each time, since a program may close descriptors that it does not know.
    descriptor = os.open(trace, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


def _once(event: str, path: str = "") -> None:
    if (event, path) not in _noted:
        _noted.add((event, path))
        _note(event, path)


def _quietly(function: Callable[..., None], *arguments: Any) -> None:
    """Our own calls raise audit events too."""
    thread = _thread.get_ident()
    if thread not in _busy:
        _busy.add(thread)
        try:
            function(*arguments)
        except Exception:  # Such as a path with a NUL, which the program's own call refuses next.
            pass
        finally:
            _busy.discard(thread)


def _package(path: str) -> str:
    """The entry of site-packages that holds a path."""
    for folder in ("/site-packages/", "/dist-packages/"):
        site, found, rest = (path + "/").partition(folder)
        if found:
            return site + folder + rest.partition("/")[0]
    return ""


def _is_own(path: str) -> bool:
    if _package(path) or (path + "/").startswith(_STANDARD):
        return False
    if any(part in path + "/" for part in _NEVER_INPUTS):
        return False
    foreign = (*SYSTEM, sys.prefix + "/", sys.base_prefix + "/", os.path.dirname(__file__))
    return (path + "/").startswith(_project) or not (path + "/").startswith(foreign)


def _asked_by_own_code(frame: FrameType | None) -> bool:
    while frame:
        file = frame.f_code.co_filename
        standard = file.startswith((_STANDARD, "<frozen")) and not _package(file)
        if file != __file__ and not standard:
            return _is_own(os.path.abspath(file))
        frame = frame.f_back
    return False


def _absolute(path: Any) -> str:
    name = os.fsdecode(path)
    if "/../" in name:  # After a link, `..` is the parent of what the link leads to.
        before, _, after = name.rpartition("/../")
        if os.path.realpath(before) != os.path.abspath(before):
            name = os.path.realpath(before + "/..") + "/" + after
    return os.path.abspath(name)


def _status(path: str) -> os.stat_result | None:
    try:
        return _stat(path)
    except OSError:
        return None


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns},{status.st_size},{status.st_ino}:{status.st_ctime_ns}"


def _fits(size: int) -> bool:
    global _room
    fits = size <= min(_LARGEST_COPY, _room)
    _room -= size * fits
    return fits


def _open(name: Any, _: object, flags: int) -> None:
    # Most opens are imports of a library, and nothing is done for those that need not be.
    path = name if isinstance(name, str) and _package(name) else _absolute(name)
    package = _package(path)
    if package:
        return _once("package", package if package[0] == "/" else os.path.abspath(package))
    if path.rpartition("/")[0] in _counted_whole and not (flags & _WRITING or path.endswith(".py")):
        return None
    if sys.pycache_prefix and path.startswith(sys.pycache_prefix):
        path = "/__pycache__/".join(os.path.split(path[len(sys.pycache_prefix) :]))
    if "/__pycache__/" in path:
        if flags & _WRITING:
            return None
        path = source_of(path)
    if not _is_own(path):
        return None
    status = _status(path)
    if status and not stat.S_ISREG(status.st_mode):
        return None
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        _read(path, status)
    if flags & _WRITING:
        _note("write" if status else "create", path)
    return None


def _read(path: str, status: os.stat_result | None) -> None:
    if status is None:
        return _missing(path)
    crowded = _crowds.add(path)
    if crowded:
        _counted_whole.add(path.rpartition("/")[0])
        return _once("many", crowded)
    # A warning or a traceback reads a source again, but the code that runs is still the first.
    state = path, "" if path.endswith(".py") else stamp_of(status)
    if state in _noted:
        return _note("again", path)
    _noted.add(state)
    content = None
    if _fits(status.st_size):
        with open(path, "rb") as file:
            content = file.read()
    return _note("read", path, stamp_of(status), content)


def _missing(path: str) -> None:
    near = path.startswith(_project) or _project.startswith(os.path.dirname(path) + "/")
    if _is_own(path) and (near or _asked_by_own_code(sys._getframe())):
        _once("missing", path)


def _glob(top: Any, pattern: Any) -> None:
    """Keeps the parts of a pattern by the folder in which its search begins."""
    parts = os.path.join(_absolute(top or "."), os.fsdecode(pattern)).rstrip("/").split("/")
    first = next((n for n, part in enumerate(parts) if {*part} & {*"*?["}), len(parts) - 1)
    wanted = _globs.setdefault(_absolute("/".join(parts[:first]) or "/"), set())
    wanted.update(parts[first:], ["*"] * (parts[-1] == "**"))


def _patterns(folder: str, frame: FrameType) -> set[str]:
    """Those for which a folder is being searched, if that is by glob or pathlib."""
    module = frame.f_globals.get("__name__", "").partition(".")[0]
    if module not in ("glob", "pathlib") or frame.f_code.co_name in ("iterdir", "walk"):
        return set()
    found: set[str] = set()
    while folder:
        found |= _globs.get(folder, set())
        folder = folder.rpartition("/")[0]
    return found - {"", ".."}


def _list(name: Any) -> None:
    frame = sys._getframe(3)  # The caller of os.listdir, above _quietly and _audit.
    if frame.f_globals.get("__name__", "").startswith(_SEARCHERS):
        return None  # Python's search for modules; _Finder notes what it looks for.
    path = _absolute("." if name is None else name)
    if not _is_own(path):
        return None
    for pattern in _patterns(path, frame) or "*":
        _once("pattern", f"{path}/{pattern}")
    if ("list", path) in _noted:
        return None
    status = _status(path)
    if status is None:
        return _missing(path)
    _noted.add(("list", path))
    names = b"\0".join(os.listdir(_fsencode(path))) if _fits(status.st_size) else None
    _note("list", path, stamp_of(status), names)
    return None


def _make(name: Any, source: Any = None) -> None:
    path = _absolute(name)
    if _is_own(path) and "/__pycache__" not in path:
        exists = _status(path)
        if source is not None or not exists:
            _note("write" if exists else "create", path)


def _import(_: str, file: str | None, *rest: object) -> None:
    if file and not file.startswith(_STANDARD + "lib-dynload"):  # An extension module.
        _once("native")
        _open(file, None, os.O_RDONLY)


def _load(library: Any) -> None:
    if library:
        _once("native")
        if "/" in os.fsdecode(library):
            _open(library, None, os.O_RDONLY)


def _database(name: Any) -> None:
    _once("native")
    _mention(name)


def _start(command: Any, variables: Any = None, can_follow: bool = True) -> None:
    """A child that is given other variables gets ours as well, if it is not too late for that."""
    _once("child")
    variables = os.environ if variables is None else variables
    words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
    words = " ".join(map(os.fsdecode, words)).split()
    here, path = os.path.dirname(__file__), os.fsdecode(variables.get("PYTHONPATH", ""))
    hidden = not path.startswith(here) or "SEEDSWEEP_TRACE" not in variables
    if hidden and can_follow and hasattr(variables, "update"):
        ours = {"SEEDSWEEP_TRACE": trace, "SEEDSWEEP_PROJECT": _project[:-1]}
        variables.update(ours, PYTHONPATH=f"{here}:{path}" if path else here)
        hidden = False
    hidden |= any(word in ("-I", "-E", "-S") or "PYTHONPATH=" in word for word in words)
    if hidden and any("python" in word for word in words):
        _once("hidden")  # A Python that will not load this file.
        for script in (word for word in words if word.endswith(".py")):
            _open(script, None, os.O_RDONLY)


def _link(name: Any) -> None:
    if _is_own(path := _absolute(name)):
        _once("link", path)


def _find(name: Any) -> None:
    path = _absolute(name)
    if ("found", path) in _noted or len(_noted) > _MOST_FOUND or not _is_own(path):
        return
    if ("missing", path) in _noted or _asked_by_own_code(sys._getframe()):
        _once("found", path)
    else:
        _mention(path)


def _mention(name: Any) -> None:
    """The kernel reports only on the project. Elsewhere, this is all that shows what C opens."""
    path = _absolute(name)
    if path.endswith(".py") or not _is_own(path):
        return None
    if path.startswith(_project) and "/." not in os.path.dirname(path)[len(_project) - 1 :]:
        return _once("handled", path) if len(_noted) < _MOST_FOUND else None
    status = _status(path)
    if status and stat.S_ISREG(status.st_mode) and ("mention", path) not in _noted:
        crowded = _crowds.add(path)
        if crowded:
            return _once("many", crowded)
        _noted.add(("mention", path))
        _note("mention", path, stamp_of(status))
    return None


def _hand_over(name: Any) -> None:
    """A path on its way to C. The calls that it came through show what will be done with it."""
    path, calls = _absolute(name), []
    frame: FrameType | None = sys._getframe(3)  # Above _quietly and _Watched.
    while frame and _package(frame.f_code.co_filename):
        calls.append((frame.f_globals.get("__name__", "").partition(".")[0], frame))
        frame = frame.f_back
    modes = [each.f_locals.get("mode") for package, each in calls if package in _HDF5]
    if ("r+" in modes or "a" in modes) and _status(path):
        return _open(path, None, os.O_RDWR)
    tables = [each.f_code.co_name for package, each in calls if package in _READ_FOLDERS]
    if tables and not any(call.startswith(("write", "sink")) for call in tables):
        folder = os.path.dirname(path.partition("*")[0]) if "*" in path else path
        if os.path.isdir(folder) and _is_own(folder) and not _project.startswith(folder + "/"):
            return _once("table", folder)
    return _mention(path)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _open,
    "import": _import,
    "os.listdir": _list,
    "os.scandir": _list,
    "glob.glob": lambda pattern, _: _glob(".", pattern),
    "glob.glob/2": lambda pattern, _, top, __: _glob(top, pattern),
    "pathlib.Path.glob": _glob,
    "pathlib.Path.rglob": lambda top, pattern: _glob(top, f"**/{pattern}"),
    "os.mkdir": lambda path, *_: _make(path),
    **dict.fromkeys(
        ("os.rename", "os.link", "os.symlink"), lambda source, path, *_: _make(path, source)
    ),
    "cpython.run_file": lambda path: _once("script", os.path.realpath(path)),
    "ctypes.dlopen": _load,
    "sqlite3.connect": _database,
    "subprocess.Popen": lambda _, command, __, variables: _start(command, variables),
    "os.system": _start,
    **dict.fromkeys(("os.exec", "os.posix_spawn"), lambda _, words, env: _start(words, env, False)),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS:
        _quietly(_HANDLERS[event], *arguments)


class _Finder:
    """Finds nothing, but notes where a new file of the project would have been imported."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        if not (type(path) is list and path and "-packages/" in str(path[0])):
            _quietly(_look_for_module, name.rpartition(".")[2], sys.path if path is None else path)

    @staticmethod
    def invalidate_caches() -> None: ...


def _look_for_module(name: str, folders: Sequence[str]) -> None:
    for folder in map(_absolute, folders):
        if not _is_own(folder):
            return  # It is most likely found there.
        for file in (f"{folder}/{name}.py", f"{folder}/{name}/__init__.py"):
            if _status(file):
                return
            _once("missing", file)


class _Watched:
    """Stands for a function of `os` that takes a path and raises no audit event."""

    def __init__(
        self, module: str, function: Callable[..., Any], note: Callable[..., None]
    ) -> None:
        self.__module__, self.__wrapped__, self._note = module, function, note

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return self.__wrapped__.__name__

    def __hash__(self) -> int:  # It is looked up in sets such as os.supports_fd.
        return hash(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        named = arguments and options.get("dir_fd") is None
        if named and type(arguments[0]) is str:  # `inspect` asks after every module, many times.
            named = "-packages/" not in arguments[0] and not arguments[0].startswith(_STANDARD)
        try:
            result = self.__wrapped__(*arguments, **options)
        except (FileNotFoundError, NotADirectoryError):
            if named:
                _quietly(lambda: _missing(_absolute(arguments[0])))
            raise
        if named:
            _quietly(self._note, result if self._note is _hand_over else arguments[0])
        return result


def _use_variable(name: Any) -> None:
    """None stands for a walk through all variables, which is no use of any one of them."""
    global _copying_environment
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    place = frame and (frame.f_code, frame.f_lasti)
    if name is None:
        _copying_environment = place
        _quietly(_once, "all-variables")
    elif place != _copying_environment:
        _quietly(_note_variable, name, frame and frame.f_code.co_filename)


def _note_variable(name: Any, file: str) -> None:
    if (name, file) not in _noted:
        _noted.add((name, file))
        own = not file.startswith("<frozen") and _is_own(os.path.abspath(file))
        _once("variable" if own else "library-variable", os.fsdecode(name))


# torch.compile then calls it, where it would otherwise fail to trace it.
_use_variable._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _watch_variables() -> None:
    kind: Any = type(os.environ)
    get, iterate = kind.__getitem__, kind.__iter__

    def __iter__(self: Any) -> Any:
        _use_variable(None)
        return iterate(self)

    def __getitem__(self: Any, name: Any) -> Any:
        _use_variable(name)
        return get(self, name)

    kind.__iter__, kind.__getitem__ = __iter__, __getitem__


def install() -> None:
    _quietly(_note, "python", sys.executable)
    sys.addaudithook(_audit)
    sys.meta_path.insert(0, _Finder)
    for module, name, note in (
        (os, "stat", _find),
        (os, "readlink", _link),
        (os, "fsencode", _hand_over),
        (os.path, "expanduser", _hand_over),
    ):
        setattr(module, name, _Watched(module.__name__, getattr(module, name), note))
    _watch_variables()


def _make_way() -> None:
    """For the sitecustomize that this one hides, if there is one."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
        sys.modules["_seedsweep_shim"] = ours


if __name__ == "sitecustomize":
    if trace and sys.version_info >= (3, 8):
        install()
    _make_way()
