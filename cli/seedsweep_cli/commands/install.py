"""`seedsweep install`: builds and pushes the images, and installs or upgrades the chart."""

import argparse
import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from seedsweep_cli.cluster import images
from seedsweep_cli.cluster.images import BUILDERS, CHART, Images, StepFailed, need, run_step
from seedsweep_cli.terminal import say
from seedsweep_core.errors import InputError

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


def _matching(pattern: str, example: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"'{text}' is not valid; write it like {example}")
        return text

    return checked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    place = parser.add_mutually_exclusive_group(required=True).add_argument
    registry = _matching(r"[a-z0-9][a-z0-9.-]*(:\d+)?(/[a-z0-9._-]+)*", "registry.example.com/me")
    place("--registry", type=registry, help="where to push the images")
    place("--kind", metavar="CLUSTER", help="load the images into this kind cluster instead")
    add = parser.add_argument
    add("--only", choices=["images", "chart"], help="do only one of the two steps")
    add("--source", type=Path, default=Path(), metavar="DIR", help="the clone (default: here)")

    add = parser.add_argument_group("the images").add_argument
    add("--cpu", action="store_true", help="for a cluster without GPUs: leave CUDA out")
    add("--tensorflow", action="store_true", help="also build the TensorFlow image")
    add("--builder", choices=BUILDERS, help="default: the first of these that is installed")
    add("--build-arg", action="append", default=[], metavar="NAME=VALUE", help="as in docker")
    add(
        "--tag",
        type=_matching(r"\w[\w.-]{0,127}", "0.3.0"),
        help="the images' tag (default: the version and a hash of the source)",
    )

    add = parser.add_argument_group("the chart").add_argument
    add(
        "--namespaces",
        type=_matching(f"{_LABEL}(,{_LABEL})*", "research,vision"),
        metavar="A,B",
        help="all the namespaces where sweeps may run (default: as before, or `default`)",
    )
    add(
        "--release-namespace",
        type=_matching(_LABEL, "seedsweep"),
        default="seedsweep",
        metavar="NAME",
        help="where the operator runs (default: seedsweep)",
    )
    add("-f", "--values", action="append", default=[], metavar="FILE", help="as in helm")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as in helm")
    add("--context", help="the kubeconfig context (default: the current one)")
    add("--kubeconfig", metavar="FILE", help="the kubeconfig file (default: $KUBECONFIG)")


def main(args: argparse.Namespace) -> int:
    source = args.source.resolve()
    if not all((source / each).exists() for each in (CHART, "images", ".dockerignore")):
        raise InputError(f"{source} is not a clone of seedsweep; go to one, or give --source")
    recipe = Images(source, args.cpu, args.build_arg)
    registry, tag = args.registry or "localhost", args.tag or recipe.tag()
    builder = images.choose_builder(args.builder) if args.only != "chart" else None
    if builder and args.kind:
        need("kind")
    # The builds are slow, so the cluster and the values are checked before them.
    helm = _checked_helm_command(args, source, registry, tag) if args.only != "images" else None
    try:
        if builder:
            _deliver_images(args, recipe, builder, registry, tag)
        if helm:
            pods = f"`kubectl describe pods -n {args.release_namespace}`"
            advice = f"If it timed out, {pods} says why. Fix that, and run this command again."
            run_step([*helm, "--wait", "--timeout=10m"], advice)
    except StepFailed as error:
        say(f"error: {error}", stderr=True)
        return 1
    say(f"The images are images.registry={registry} and images.tag={tag}.")
    if builder and not args.tensorflow:
        say("For sweeps with `framework: tensorflow`, run this again with --tensorflow.")
    return 0


def _deliver_images(
    args: argparse.Namespace, recipe: Images, builder: str, registry: str, tag: str
) -> None:
    """The small image goes first, so that a registry's refusal comes early."""
    for name in ["control", "torch", *["tensorflow"] * args.tensorflow]:
        reference = f"{registry}/seedsweep-{name}:{tag}"
        recipe.build(builder, name, reference)
        if args.kind:
            images.load_into_kind(builder, reference, args.kind)
        else:
            images.push(builder, reference)


def _checked_helm_command(
    args: argparse.Namespace, source: Path, registry: str, tag: str
) -> list[str]:
    """Creates the namespaces that are missing, and has Helm try the command as a dry run."""
    config = [f"--kubeconfig={args.kubeconfig}"] if args.kubeconfig else []
    helm, kubectl = [need("helm"), "upgrade", *config], [need("kubectl"), *config]
    # It is named in each command, since the user may switch contexts during the builds.
    context = args.context or (args.kind and f"kind-{args.kind}")
    context = context or _output([*kubectl, "config", "current-context"], "choose a cluster")
    say(f"Installing into the cluster of the context {context}.", stderr=True)
    kubectl += [f"--context={context}", "--request-timeout=30s"]

    served = args.namespaces.split(",") if args.namespaces else []
    existing = _output([*kubectl, "get", "namespaces", "--output=name"], "read the cluster").split()
    for name in dict.fromkeys([args.release_namespace, *served]):
        if f"namespace/{name}" not in existing:
            say(_output([*kubectl, "create", "namespace", name], "create a namespace"), stderr=True)

    helm += ["--install", "seedsweep", str(source / CHART), "--reset-then-reuse-values"]
    helm += [f"--kube-context={context}", f"--namespace={args.release_namespace}"]
    helm += [f"--set-string=images.registry={registry},images.tag={tag}"]
    helm += [f"--set-json=namespaces={json.dumps(served)}"] if served else []
    helm += ["--set=training.gpus=0"] if args.cpu else []
    helm += [f"--values={each}" for each in args.values] + [f"--set={each}" for each in args.set]
    _output([*helm, "--dry-run=server"], "install the chart")
    return helm


def _output(command: list[str], purpose: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"cannot {purpose}: {done.stderr.strip()}")
    return done.stdout.strip()
