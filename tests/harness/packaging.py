"""The real Helm and Kustomize."""

import json
import shutil
import subprocess

import pytest

from salver import manifests
from salver.local.binaries import Binaries
from tests.harness.crds import light_crds
from tests.harness.kube import load_yaml

PACKAGING = Binaries("packaging", ("kubernetes-helm>=3.17", "kustomize=5"))


class Packaging:
    def __init__(self, home):
        self.manifests = _copy_with_light_crds(home / "manifests")
        """As shipped, but for the CRDs, on which each build or install would spend seconds."""
        self._bin = PACKAGING.fetch()
        self._environment = {"HOME": str(home)}

    def helm(self, *arguments):
        return self._run("helm", *arguments)

    def kustomize(self, folder):
        return load_yaml(self._run("kustomize", "build", folder))

    def template(self, chart, *arguments):
        return load_yaml(self.helm("template", "release", chart, *arguments))

    def _run(self, program, *arguments):
        command = [self._bin / program, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=self._environment, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout


def _copy_with_light_crds(folder):
    shutil.copytree(manifests.root(), folder)
    for crd in light_crds():
        (folder / "crds" / f"{crd['spec']['names']['plural']}.yaml").write_text(json.dumps(crd))
    return folder


@pytest.fixture(scope="session")
def packaging(tmp_path_factory):
    return Packaging(tmp_path_factory.mktemp("packaging"))
