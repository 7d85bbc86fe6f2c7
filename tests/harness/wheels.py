"""Tiny packages, built here so that no test needs a package index."""

import tarfile
import zipfile


def wheel(folder, name, version="1.0", *requires, tag="py3-none-any", python="", files=None):
    """Its module has VERSION, and its program of the same name prints that."""
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Python: {python}"] * bool(python)
    fields += [f"Requires-Dist: {each}" for each in requires]
    module = {
        f"{name}.py": f"VERSION = '{version}'\ndef main(): print(VERSION)",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main",
    }
    members = (module if files is None else files) | {
        f"{info}/METADATA": "\n".join(fields),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}",
    }
    members[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*members, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        for member, text in members.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


def project(folder, built):
    """Makes a folder a Python project, whose build gives the wheel `built`."""
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    (folder / "backend.py").write_text(
        "def build_wheel(folder, *_, **__):\n"
        f"    open(folder + '/{built.name}', 'wb').write({built.read_bytes()!r})\n"
        f"    return '{built.name}'\n"
        "build_editable = build_wheel"
    )


def source_package(folder, scratch, name, **options):
    project(scratch, wheel(scratch, name, **options))
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / f"{name}-1.0.tar.gz", "w:gz") as archive:
        for file in ("pyproject.toml", "backend.py"):
            archive.add(scratch / file, f"{name}-1.0/{file}")
