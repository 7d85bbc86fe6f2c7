"""`seedsweep install` with the real Buildah and a real registry, on images of a few bytes.

tests/cluster has it install and upgrade the chart.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.request

import pytest

from harness import tools
from harness.polling import wait_for
from seedsweep_cli.cluster.images import Images

RECIPE = (
    "FROM scratch\nARG PACKAGES=images/locks/control.txt\nCOPY $PACKAGES /packages\nCOPY core /"
)
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def clone(tmp_path):
    """The project's chart, locks and list of files, with tiny recipes."""
    source = tmp_path / "clone"
    for folder in ("charts", "images"):
        shutil.copytree(tools.REPO / folder, source / folder)
    shutil.copy(tools.REPO / ".dockerignore", source)
    for name in ("control", "torch"):
        (source / f"images/{name}.Containerfile").write_text(RECIPE)
    (source / "core").mkdir()
    (source / "core/a.py").write_text("first")
    return source


@pytest.fixture
def install(clone, tmp_path):
    """Runs the command with Buildah as the only builder on its PATH, and a storage of its own."""
    try:
        tools.install_debian_packages("buildah")
    except tools.UnavailableError as reason:
        pytest.skip(str(reason))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/buildah").symlink_to(shutil.which("buildah"))
    settings = {
        "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/images"\n'
        f'runroot = "{tmp_path}/run"',
        "CONTAINERS_CONF": f'network.network_config_dir = "{tmp_path}/net"',
        "CONTAINERS_REGISTRIES_CONF": "",
    }
    environment = {"PATH": f"{tmp_path}/bin", "HOME": str(tmp_path), "KUBECONFIG": os.devnull}
    for variable, text in settings.items():
        (tmp_path / variable).write_text(text)
        environment[variable] = str(tmp_path / variable)

    def run(*options, status=0):
        command = (sys.executable, "-m", "seedsweep_cli", "install", *options)
        done = tools.run(*command, cwd=clone, env=environment, check=False)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def registry(tmp_path):
    try:
        program = tools.unpacked("docker-registry") / "usr/bin/docker-registry"
    except tools.UnavailableError as reason:
        pytest.skip(str(reason))
    storage = {"filesystem": {"rootdirectory": f"{tmp_path}/registry"}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:0"}}
    (tmp_path / "registry.yaml").write_text(json.dumps(settings))
    log = tmp_path / "registry.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            [program, "serve", tmp_path / "registry.yaml"], stdout=output, stderr=output
        ) as server,
    ):
        try:
            listening = re.compile(r"listening on ([\d.:]+)")
            yield wait_for("the registry", lambda: listening.search(log.read_text()))[1]
        finally:
            server.kill()


def tag_in(output):
    return re.search(r"images\.tag=(\S+)\.\n", output)[1]


def test_the_images_reach_a_registry_under_a_tag_that_follows_the_source(
    install, registry, clone, tmp_path
):
    def read(name, path):
        accept = {"Accept": "application/vnd.oci.image.manifest.v1+json"}
        url = f"http://{registry}/v2/me/seedsweep-{name}/{path}"
        return DIRECT.open(urllib.request.Request(url, headers=accept))

    options = ("--only=images", f"--registry={registry}/me")
    assert f"Run `buildah login {registry}`" in install(*options, status=1)  # It has no TLS.
    trusted = f'[[registry]]\nlocation = "{registry}"\ninsecure = true'
    (tmp_path / "CONTAINERS_REGISTRIES_CONF").write_text(trusted)

    tag = tag_in(install(*options, "--tensorflow"))
    for name in ("control", "torch", "tensorflow"):
        manifest = json.load(read(name, f"manifests/{tag}"))
        config = json.load(read(name, f"blobs/{manifest['config']['digest']}"))
        assert (config["os"], config["architecture"]) == ("linux", "amd64")
        layer = read(name, f"blobs/{manifest['layers'][0]['digest']}")
        with tarfile.open(fileobj=layer, mode="r|gz") as files:
            lock = clone / f"images/locks/{name}{'-cuda' * (name != 'control')}.txt"
            assert files.extractfile(files.next()).read() == lock.read_bytes()

    (clone / "notes.txt").write_text("no part of an image")
    assert Images(clone, False, []).tag() == tag != Images(clone, True, []).tag()
    (clone / "core/a.py").write_text("second")
    assert Images(clone, False, []).tag() != tag


def test_kind_is_given_an_archive_of_each_image(install, tmp_path):
    """kind needs a container runtime, so a script stands in for it and keeps what it is given."""
    (kind := tmp_path / "bin/kind").write_text(
        f'#!/bin/sh\n[ "$1 $2 $4" = "load image-archive --name=lab" ] &&\n'
        f'{shutil.which("tar")} -xOf "$3" manifest.json >>{tmp_path}/loaded\n'
    )
    kind.chmod(0o755)
    output = install("--only=images", "--kind=lab", "--cpu")
    assert "PACKAGES=images/locks/torch-cpu.txt" in output
    assert re.findall(r'"RepoTags":\["(.*?)"', (tmp_path / "loaded").read_text()) == [
        f"localhost/seedsweep-{name}:{tag_in(output)}" for name in ("control", "torch")
    ]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--registry=https://example.com"], "write it like registry.example.com/me"),
        (["--kind=lab", "--namespaces=a,B"], "write it like research,vision"),
        (["--kind=lab", "--source=core"], "is not a clone of seedsweep"),
        (["--kind=lab"], "needs kind on your PATH"),
        (["--registry=localhost", "--builder=podman"], "needs podman on your PATH"),
        (["--registry=localhost"], "needs helm on your PATH"),
    ],
)
def test_a_mistake_is_named_before_anything_is_built(install, options, complaint):
    output = install(*options, status=2)
    assert complaint in output and "buildah build" not in output
