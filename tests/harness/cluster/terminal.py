"""A user with only the `edit` role in one namespace, at a terminal with seedsweep and kubectl."""

import json
import os
import sys
import uuid
from pathlib import Path

from harness import tools


class Terminal:
    def __init__(self, cluster, folder, namespace="default"):
        """Commands run in `folder`. The user's one context names another namespace."""
        self.folder, self._namespace = folder, namespace
        account = f"researcher-{uuid.uuid4().hex[:8]}"
        head = {"metadata": {"name": account, "namespace": namespace}}
        group = "rbac.authorization.k8s.io"
        binding = {
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "edit"},
            "subjects": [{"kind": "ServiceAccount", **head["metadata"]}],
        }
        cluster.apply(
            head | {"apiVersion": "v1", "kind": "ServiceAccount"},
            head | {"apiVersion": f"{group}/v1", "kind": "RoleBinding"} | binding,
        )
        token = cluster.kubectl("create", "token", account, "-n", namespace).strip()
        config = json.loads(
            cluster.kubectl("config", "view", "--flatten", "--minify", "-o", "json")
        )
        config["users"][0]["user"] = {"token": token}
        config["contexts"][0]["context"]["namespace"] = "kube-public"
        (folder / ".kube").mkdir()
        (folder / ".kube/config").write_text(json.dumps(config))
        programs = [Path(sys.executable).parent, tools.kubectl().parent, os.defpath]
        self.environment = {
            "PATH": os.pathsep.join(map(str, programs)),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": str(folder),
            "COLUMNS": "160",
        }

    def command(self, *arguments):
        return [sys.executable, "-m", "seedsweep_cli", *arguments, "-n", self._namespace]

    def run(self, *command, **options):
        return tools.run(*command, cwd=self.folder, env=self.environment, timeout=400, **options)

    def seedsweep(self, *arguments, status=0):
        done = self.run(*self.command(*arguments), check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done
