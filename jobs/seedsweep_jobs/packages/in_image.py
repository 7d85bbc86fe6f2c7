"""Runs in the default training image, where there are no credentials for the store.

It is passed as text to that image's Python, so it imports nothing of ours.
"""

import json
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distributions
from pathlib import Path

from packaging.markers import default_environment
from packaging.tags import platform_tags
from packaging.utils import canonicalize_name

PROJECT = "/@seedsweep-project@"
"""In the wheel of an editable project, this stands for the sweep file's folder."""


def command(*arguments: str) -> list[str]:
    return ["python3", "-I", "-c", Path(__file__).read_text(), *arguments]


def describe() -> None:
    packages = {
        canonicalize_name(each.name): {
            "version": each.version,
            "requires": each.requires or [],
            "extras": each.metadata.get_all("Provides-Extra") or [],
        }
        for each in reversed([*distributions()])  # The first on the path is the one imported.
    }
    platforms = [*platform_tags()]
    print(
        json.dumps({"markers": default_environment(), "platforms": platforms, "packages": packages})
    )


def install(wheels: str, target: str, project: str) -> None:
    """Makes a virtual environment that has the wheels first, and then the image's packages."""
    venv.create(target, symlinks=True)
    python = Path(target, "bin/python")
    [site] = Path(target).glob("lib/python*/site-packages")
    # Python reads these files in the order of their names.
    link = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (site / "~image.pth").write_text(link)
    # Bytecode is written as modules are imported, which is far less work than compiling them all.
    options = ["--no-index", "--no-deps", "--ignore-installed", "--no-compile", "--no-cache-dir"]
    pip = [str(python), "-I", "-m", "pip", "--isolated", "--disable-pip-version-check", "--quiet"]
    if failed := subprocess.call([*pip, "install", *options, *Path(wheels).iterdir()]):
        sys.exit(failed)
    for file in [*site.glob("*.pth"), *site.glob("*editable*.py")]:
        file.write_bytes(file.read_bytes().replace(PROJECT.encode(), project.encode()))
    # Programs such as torchrun name the image's Python, which would not find the new packages.
    for script in Path(sysconfig.get_path("scripts")).iterdir():
        copy = python.with_name(script.name)
        if script.is_file() and not copy.exists():
            with script.open("rb") as source:
                first = source.readline(256)
                if first.startswith(b"#!") and b"/python" in first:
                    copy.write_bytes(f"#!{python}\n".encode() + source.read())
                    copy.chmod(0o755)


if __name__ == "__main__":
    install(*sys.argv[2:]) if sys.argv[1] == "install" else describe()
