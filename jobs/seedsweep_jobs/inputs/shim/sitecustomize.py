"""Runs in the user's own Python, found through PYTHONPATH, and reports what the program reads.

It works on Python 3.8 and later, imports only what Python has already loaded at start-up, and must
never raise an exception into the program. `install` shows the ways in which it watches.

It appends a line `TIME EVENT PATH STAMP CONTENT` to the file $SEEDSWEEP_TRACE for each event, with
the path and content in hexadecimal. ../trace.py lists the events. It also starts the code for
warm starts, if $SEEDSWEEP_WARM asks for that.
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
_MAX_COPY_BYTES, _MAX_TOTAL_COPY_BYTES = 2**19, 2**23
# After this many events, paths that were only checked for existence are no longer reported.
_MAX_EVENTS = 5000
# A folder counts as a whole after this many files were read in it, or one or two levels below it.
_LARGE_FOLDER_FILES = (256, 1024, 4096)
_NEVER_INPUTS = ("/.git/", "/torchinductor_", "/.triton/", "/.nv/", "/.seedsweep/functions/")
SYSTEM = (
    "/proc/", "/sys/", "/etc/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/usr/bin/", "/usr/sbin/",
    "/usr/lib/", "/usr/lib64/", "/usr/share/", "/usr/include/", "/usr/local/bin/",
    "/usr/local/cuda",
)  # fmt: skip
_STDLIB = os.path.dirname(os.__file__) + "/"
_WRITING = os.O_WRONLY | os.O_RDWR
_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "pkgutil", "pkg_resources", "zipimport")
_HDF5_PACKAGES, _TABLE_PACKAGES = ("h5py", "tables"), ("pyarrow", "polars")
_stat, _fsencode = os.stat, os.fsencode

trace = os.environ.get("SEEDSWEEP_TRACE", "")
_project = os.environ.get("SEEDSWEEP_PROJECT", "") + "/"
_busy: set[int] = set()  # The threads that are inside one of our handlers.
_reported: set[tuple[str, str]] = set()
_counted_whole: set[str] = set()
_copy_bytes_left = _MAX_TOTAL_COPY_BYTES
_copying_environment: object = None
_variable_listener: Callable[[Any], None] | None = None
missing_listener: Callable[[str], None] | None = None
_globs: dict[str, set[str]] = {}  # The parts of glob patterns, by the folder where each begins.


class LargeFolders:
    """Finds the folders of which many files are read, except the project and those above it."""

    def __init__(self, project: str) -> None:
        self._project = project.rstrip("/") + "/"
        self._files: dict[tuple[str, int], set[str]] = {}

    def add(self, path: str) -> str:
        """Counts a file as read, and returns the large folder that holds it, if there is one."""
        folder, found = path, ""
        for level, most in enumerate(_LARGE_FOLDER_FILES):
            folder = folder.rpartition("/")[0]
            if self._project.startswith(folder + "/") or path.endswith(".py"):
                break
            files = self._files.setdefault((folder, level), set())
            if len(files) >= most:
                found = folder
            elif not found:
                files.add(path)
        return found


_large_folders = LargeFolders(_project)


def source_of(path: str) -> str:
    """The source file that a file in __pycache__ was compiled from."""
    folder, base = os.path.split(path)
    return f"{os.path.dirname(folder)}/{base.partition('.')[0]}.py"


def _report(event: str, path: str = "", stamp: str = "", content: bytes | None = None) -> None:
    copy = "-" if content is None else content.hex()
    line = f"{time.time_ns()} {event} {_fsencode(path).hex()} {stamp} {copy}\n"
    # Opened each time, since a program may close descriptors that it does not know.
    descriptor = os.open(trace, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


def _report_once(event: str, path: str = "") -> None:
    if (event, path) not in _reported:
        _reported.add((event, path))
        _report(event, path)


def _guarded(function: Callable[..., None], *arguments: Any) -> None:
    """Calls a handler without letting it raise, and ignores the events that it causes itself."""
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


def _is_users(path: str) -> bool:
    """Whether a path is the user's own, and not part of Python, a package or the system."""
    if _package(path) or (path + "/").startswith(_STDLIB):
        return False
    if any(part in path + "/" for part in _NEVER_INPUTS):
        return False
    foreign = (*SYSTEM, sys.prefix + "/", sys.base_prefix + "/", os.path.dirname(__file__))
    return (path + "/").startswith(_project) or not (path + "/").startswith(foreign)


def _called_by_user(frame: FrameType | None) -> bool:
    """Whether the nearest caller outside the standard library is the user's code."""
    while frame:
        file = frame.f_code.co_filename
        standard = file.startswith((_STDLIB, "<frozen")) and not _package(file)
        if file != __file__ and not standard:
            return _is_users(os.path.abspath(file))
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


def _may_copy(size: int) -> bool:
    global _copy_bytes_left
    fits = size <= min(_MAX_COPY_BYTES, _copy_bytes_left)
    _copy_bytes_left -= size * fits
    return fits


def _on_open(name: Any, _: object, flags: int) -> None:
    # Most opens are imports of a library, so those are dealt with first and cheaply.
    path = name if isinstance(name, str) and _package(name) else _absolute(name)
    package = _package(path)
    if package.endswith("/__pycache__"):  # It is shared by all packages that are a single file.
        package = source_of(path)
    if package:
        return _report_once("package", package if package[0] == "/" else os.path.abspath(package))
    if path.rpartition("/")[0] in _counted_whole and not (flags & _WRITING or path.endswith(".py")):
        return None
    if sys.pycache_prefix and path.startswith(sys.pycache_prefix):
        path = "/__pycache__/".join(os.path.split(path[len(sys.pycache_prefix) :]))
    if "/__pycache__/" in path:
        if flags & _WRITING:
            return None
        path = source_of(path)
    if not _is_users(path):
        return None
    status = _status(path)
    if status and not stat.S_ISREG(status.st_mode):
        return None
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        _on_read(path, status)
    if flags & _WRITING:
        _report("write" if status else "create", path)
    return None


def _on_read(path: str, status: os.stat_result | None) -> None:
    if status is None:
        return _on_missing(path)
    large_folder = _large_folders.add(path)
    if large_folder:
        _counted_whole.add(path.rpartition("/")[0])
        return _report_once("large-folder", large_folder)
    # A warning or a traceback reads a source again, but the code that runs is still the first.
    state = path, "" if path.endswith(".py") else stamp_of(status)
    if state in _reported:
        return _report("reread", path)
    _reported.add(state)
    content = None
    if _may_copy(status.st_size):
        with open(path, "rb") as file:
            content = file.read()
    return _report("read", path, stamp_of(status), content)


def _on_missing(path: str) -> None:
    if missing_listener:
        missing_listener(path)
    near = path.startswith(_project) or _project.startswith(os.path.dirname(path) + "/")
    if _is_users(path) and (near or _called_by_user(sys._getframe())):
        _report_once("missing", path)


def _on_glob(top: Any, pattern: Any) -> None:
    """Remembers a pattern for the listings that its search is about to make."""
    parts = os.path.join(_absolute(top or "."), os.fsdecode(pattern)).rstrip("/").split("/")
    first = next((n for n, part in enumerate(parts) if {*part} & {*"*?["}), len(parts) - 1)
    wanted = _globs.setdefault(_absolute("/".join(parts[:first]) or "/"), set())
    wanted.update(parts[first:], ["*"] * (parts[-1] == "**"))


def _patterns(folder: str, frame: FrameType) -> set[str]:
    """The patterns that a folder is being listed for, if glob or pathlib is listing it."""
    module = frame.f_globals.get("__name__", "").partition(".")[0]
    if module not in ("glob", "pathlib") or frame.f_code.co_name in ("iterdir", "walk"):
        return set()
    found: set[str] = set()
    while folder:
        found |= _globs.get(folder, set())
        folder = folder.rpartition("/")[0]
    return found - {"", ".."}


def _on_list(name: Any) -> None:
    frame = sys._getframe(3)  # The caller of os.listdir, above _guarded and _audit.
    if frame.f_globals.get("__name__", "").startswith(_IMPORT_MACHINERY):
        return None  # Python is searching for a module, which _ImportWatcher reports.
    path = _absolute("." if name is None else name)
    if not _is_users(path):
        return None
    for pattern in _patterns(path, frame) or "*":
        _report_once("glob", f"{path}/{pattern}")
    if ("list", path) in _reported:
        return None
    status = _status(path)
    if status is None:
        return _on_missing(path)
    _reported.add(("list", path))
    names = b"\0".join(os.listdir(_fsencode(path))) if _may_copy(status.st_size) else None
    _report("list", path, stamp_of(status), names)
    return None


def _on_create(name: Any, source: Any = None) -> None:
    path = _absolute(name)
    if _is_users(path) and "/__pycache__" not in path:
        exists = _status(path)
        if source is not None or not exists:
            _report("write" if exists else "create", path)


def _on_import(_: str, file: str | None, *rest: object) -> None:
    if file and not file.startswith(_STDLIB + "lib-dynload"):  # An extension module.
        _report_once("native")
        _on_open(file, None, os.O_RDONLY)


def _on_dlopen(library: Any) -> None:
    if library:
        _report_once("native")
        if "/" in os.fsdecode(library):
            _on_open(library, None, os.O_RDONLY)


def _on_sqlite(name: Any) -> None:
    _report_once("native")
    _on_path_for_c(name)


def _on_child(command: Any, variables: Any = None, can_edit: bool = True) -> None:
    """Adds the shim's variables to a child's own environment, where that can still be changed."""
    _report_once("child")
    variables = os.environ if variables is None else variables
    words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
    words = " ".join(map(os.fsdecode, words)).split()
    here, path = os.path.dirname(__file__), os.fsdecode(variables.get("PYTHONPATH", ""))
    unobserved = not path.startswith(here) or "SEEDSWEEP_TRACE" not in variables
    if unobserved and can_edit and hasattr(variables, "update"):
        ours = {"SEEDSWEEP_TRACE": trace, "SEEDSWEEP_PROJECT": _project[:-1]}
        variables.update(ours, PYTHONPATH=f"{here}:{path}" if path else here)
        unobserved = False
    unobserved |= any(word in ("-I", "-E", "-S") or "PYTHONPATH=" in word for word in words)
    if unobserved and any("python" in word for word in words):
        _report_once("unobserved-python")
        for script in (word for word in words if word.endswith(".py")):
            _on_open(script, None, os.O_RDONLY)


def _on_readlink(name: Any) -> None:
    path = _absolute(name)
    if _is_users(path):
        _report_once("link", path)


def _on_stat(name: Any) -> None:
    path = _absolute(name)
    if ("found", path) in _reported or len(_reported) > _MAX_EVENTS or not _is_users(path):
        return
    if ("missing", path) in _reported or _called_by_user(sys._getframe()):
        _report_once("found", path)
    else:
        _on_path_for_c(path)


def _on_path_for_c(name: Any) -> None:
    """Reports a path that C code may open. Outside the watched folders, nothing else shows that."""
    path = _absolute(name)
    if path.endswith(".py") or not _is_users(path):
        return None
    if path.startswith(_project) and "/." not in os.path.dirname(path)[len(_project) - 1 :]:
        return _report_once("watched-path", path) if len(_reported) < _MAX_EVENTS else None
    status = _status(path)
    if status and stat.S_ISREG(status.st_mode) and ("unwatched-path", path) not in _reported:
        large_folder = _large_folders.add(path)
        if large_folder:
            return _report_once("large-folder", large_folder)
        _reported.add(("unwatched-path", path))
        _report("unwatched-path", path, stamp_of(status))
    return None


def _on_path_prepared(name: Any) -> None:
    """A library is preparing a path for C code. The call stack shows what it will do with it."""
    path, calls = _absolute(name), []
    frame: FrameType | None = sys._getframe(3)  # Above _guarded and _WatchedFunction.
    while frame and _package(frame.f_code.co_filename):
        calls.append((frame.f_globals.get("__name__", "").partition(".")[0], frame))
        frame = frame.f_back
    modes = [each.f_locals.get("mode") for package, each in calls if package in _HDF5_PACKAGES]
    if ("r+" in modes or "a" in modes) and _status(path):
        return _on_open(path, None, os.O_RDWR)
    tables = [each.f_code.co_name for package, each in calls if package in _TABLE_PACKAGES]
    if tables and not any(call.startswith(("write", "sink")) for call in tables):
        folder = os.path.dirname(path.partition("*")[0]) if "*" in path else path
        if os.path.isdir(folder) and _is_users(folder) and not _project.startswith(folder + "/"):
            return _report_once("table-folder", folder)
    return _on_path_for_c(path)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "import": _on_import,
    "os.listdir": _on_list,
    "os.scandir": _on_list,
    "glob.glob": lambda pattern, _: _on_glob(".", pattern),
    "glob.glob/2": lambda pattern, _, top, __: _on_glob(top, pattern),
    "pathlib.Path.glob": _on_glob,
    "pathlib.Path.rglob": lambda top, pattern: _on_glob(top, f"**/{pattern}"),
    "os.mkdir": lambda path, *_: _on_create(path),
    **dict.fromkeys(
        ("os.rename", "os.link", "os.symlink"), lambda source, path, *_: _on_create(path, source)
    ),
    "cpython.run_file": lambda path: _report_once("script", os.path.realpath(path)),
    "ctypes.dlopen": _on_dlopen,
    "sqlite3.connect": _on_sqlite,
    "subprocess.Popen": lambda _, command, __, variables: _on_child(command, variables),
    "os.system": _on_child,
    **dict.fromkeys(
        ("os.exec", "os.posix_spawn"), lambda _, words, env: _on_child(words, env, False)
    ),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS:
        _guarded(_HANDLERS[event], *arguments)


class _ImportWatcher:
    """An import finder that finds nothing. It reports where a new file would shadow a module."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        if not (type(path) is list and path and "-packages/" in str(path[0])):
            _guarded(_look_for_module, name.rpartition(".")[2], sys.path if path is None else path)

    @staticmethod
    def invalidate_caches() -> None: ...


def _look_for_module(name: str, folders: Sequence[str]) -> None:
    for folder in map(_absolute, folders):
        if not _is_users(folder):
            return  # It is most likely found there.
        for file in (f"{folder}/{name}.py", f"{folder}/{name}/__init__.py"):
            if _status(file):
                return
            _report_once("missing", file)


class _WatchedFunction:
    """Wraps a function of `os` that takes a path but raises no audit event."""

    def __init__(
        self, module: str, function: Callable[..., Any], handler: Callable[..., None]
    ) -> None:
        self.__module__, self.__wrapped__, self._handler = module, function, handler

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
        if named and type(arguments[0]) is str:  # `inspect` checks every module, many times.
            named = "-packages/" not in arguments[0] and not arguments[0].startswith(_STDLIB)
        try:
            result = self.__wrapped__(*arguments, **options)
        except (FileNotFoundError, NotADirectoryError):
            if named:
                _guarded(lambda: _on_missing(_absolute(arguments[0])))
            raise
        if named:
            _guarded(self._handler, result if self._handler is _on_path_prepared else arguments[0])
        return result


def _on_variable(name: Any) -> None:
    """A name of None means a loop over all variables, whose reads are not reported one by one."""
    global _copying_environment
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    place = frame and (frame.f_code, frame.f_lasti)
    if _variable_listener and (name is None or place != _copying_environment):
        _guarded(_variable_listener, name)
    if name is None:
        _copying_environment = place
        _guarded(_report_once, "all-variables")
    elif place != _copying_environment:
        _guarded(_report_variable, name, frame and frame.f_code.co_filename)


def _report_variable(name: Any, file: str) -> None:
    if (name, file) not in _reported:
        _reported.add((name, file))
        own = not file.startswith("<frozen") and _is_users(os.path.abspath(file))
        _report_once("variable" if own else "library-variable", os.fsdecode(name))


# This makes torch.compile call the function, which it would otherwise fail to trace.
_on_variable._dynamo_marked_constant = True  # type: ignore[attr-defined]


def watch_variables(listener: Callable[[Any], None] | None = None) -> None:
    global _variable_listener
    _variable_listener = listener
    kind: Any = type(os.environ)
    if kind.__iter__.__globals__ is globals():
        return
    get, iterate = kind.__getitem__, kind.__iter__

    def __iter__(self: Any) -> Any:
        _on_variable(None)
        return iterate(self)

    def __getitem__(self: Any, name: Any) -> Any:
        _on_variable(name)
        return get(self, name)

    kind.__iter__, kind.__getitem__ = __iter__, __getitem__


def install() -> None:
    _guarded(_report, "python", sys.executable)
    sys.addaudithook(_audit)
    sys.meta_path.insert(0, _ImportWatcher)
    for module, name, handler in (
        (os, "stat", _on_stat),
        (os, "readlink", _on_readlink),
        (os, "fsencode", _on_path_prepared),
        (os.path, "expanduser", _on_path_prepared),
    ):
        setattr(module, name, _WatchedFunction(module.__name__, getattr(module, name), handler))
    watch_variables()


def _load_next_sitecustomize() -> None:
    """Takes the shim off sys.path, and imports the user's own sitecustomize if there is one."""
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


def _load_warm_start() -> Callable[[], None] | None:
    """The variable is `ROLE:FOLDER/NAME`, and FOLDER has a copy of ../../warm/in_program."""
    role, _, path = os.environ.pop("SEEDSWEEP_WARM", "").partition(":")
    if not role or sys.platform != "linux":
        return None
    sys.path.insert(0, os.path.dirname(path))
    try:
        module = __import__(f"_seedsweep_warm.{role}", fromlist=["begin"])
    except Exception:  # This Python cannot be observed, so it will never be asked to serve.
        return None
    finally:
        del sys.path[0]
    return lambda: module.begin(path, sys.modules["_seedsweep_shim"])


if __name__ == "sitecustomize":
    _begin_warm_start = None
    if sys.version_info >= (3, 8):  # noqa: UP036
        _begin_warm_start = _load_warm_start()
        if trace:
            install()
        elif _begin_warm_start:  # It needs to know which files a run looks for.
            os.stat = _WatchedFunction("os", os.stat, lambda _: None)
    _load_next_sitecustomize()
    if _begin_warm_start:
        _begin_warm_start()
