"""Runs `pip install` as if in the training image, and keeps the wheels that it would install.

pip reads the user's files and settings, and verifies hashes. Its options can choose wheels for
another platform, but it would still follow this machine's markers and installed packages, and
refuse source packages. So this program replaces those parts, and nothing else uses pip's private
names. It runs as `pip_program.py FOLDER PIP_ARGUMENTS`, in the folder of the requirements file.

It reads FOLDER/request.json, and writes FOLDER/answer.json. With an empty request, it only reads
the requirements.
"""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _wrapping(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a function with one that gets the original as its first argument."""
    original = getattr(owner, name)  # A pip without it must fail here, and not install anything.
    return lambda new: setattr(owner, name, lambda *args, **named: new(original, *args, **named))


def _only_read(answer: dict[str, Any]) -> None:
    from pip._internal.commands.install import InstallCommand
    from pip._internal.req import req_file

    answer.update(texts={}, lines=[])

    @_wrapping(req_file, "get_file_content")
    def _(original: Any, name: str, *args: Any, **named: Any) -> Any:
        place, text = original(name, *args, **named)
        answer["texts"][name] = text
        answer["lines"] += [line for _, line in req_file.preprocess(text)]
        return place, text

    @_wrapping(InstallCommand, "get_requirements")
    def _(original: Any, *args: Any) -> list[Any]:
        wanted = [each for each in original(*args) if not each.constraint]
        answer["empty"] = not wanted
        answer["local"] = any(each.link and each.link.is_file for each in wanted)
        return []


def _act_as_in_image(request: dict[str, Any]) -> None:
    from pip._internal.cli import cmdoptions
    from pip._internal.metadata import get_environment, select_backend
    from pip._vendor.packaging.markers import Marker

    @_wrapping(Marker, "evaluate")
    def _(original: Any, marker: Any, environment: Any = None, *args: Any, **named: Any) -> Any:
        return original(marker, request["markers"] | dict(environment or {}), *args, **named)

    _wrapping(cmdoptions, "check_dist_restriction")(lambda *_, **__: None)
    _wrapping(select_backend().Environment, "default")(
        lambda _: get_environment([request["installed"]])
    )


def _collect(request: dict[str, Any], answer: dict[str, Any]) -> None:
    from pip._internal.commands import install
    from pip._internal.index.package_finder import CandidateEvaluator
    from pip._vendor.packaging.utils import canonicalize_name

    @_wrapping(CandidateEvaluator, "_sort_key")
    def _(original: Any, evaluator: Any, candidate: Any) -> Any:
        preferred = request["preferred"].get(canonicalize_name(candidate.name))
        return str(candidate.version) == preferred, original(evaluator, candidate)

    @_wrapping(install.InstallCommand, "get_requirements")
    def _(original: Any, *args: Any) -> Any:
        wanted = original(*args)
        # Only a project in the snapshot can be linked to. Any other becomes an ordinary wheel.
        for each in (each for each in wanted if each.editable):
            each.editable = each.link.is_file and Path(each.link.file_path).is_relative_to(
                Path.cwd()
            )
        return wanted

    @_wrapping(install, "install_given_reqs")
    def _(original: Any, chosen: list[Any], *args: Any, **named: Any) -> list[Any]:
        answer["wheels"] = [
            {
                "path": shutil.copy(each.local_file_path, request["wheels"]),
                "editable": each.editable,
                "built": not each.download_info.url.endswith(".whl"),
            }
            for each in chosen
        ]
        return []


def main(folder: Path, arguments: list[str]) -> int:
    from pip._internal.cli.main import main as pip

    request, answer = json.loads((folder / "request.json").read_text()), dict[str, Any]()
    if request:
        _act_as_in_image(request)
        _collect(request, answer)
    else:
        _only_read(answer)
    code = pip(arguments)
    (folder / "answer.json").write_text(json.dumps(answer))
    return code


if __name__ == "__main__":
    del sys.path[0]  # The modules beside this one must not hide those that pip imports.
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
