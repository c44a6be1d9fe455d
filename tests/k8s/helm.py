"""Render the chart with no cluster, as Argo CD does."""

import json
import subprocess

import pytest
import yaml

from tests.k8s.cluster import PROGRAMS
from tests.k8s.site import CHART, OURS

needs_helm = pytest.mark.skipif(
    not (PROGRAMS / "helm").exists(), reason="Helm is not installed; `make test` installs it"
)


def template(values, *options, chart=CHART):
    command = [PROGRAMS / "helm", "template", "nccl-triage", chart, OURS, "--values=-", *options]
    given = json.dumps({"image": {"name": "image:1"}} | values)
    return subprocess.run(command, input=given, capture_output=True, text=True)


def render(values, *options, chart=CHART):
    """Return the objects, by kind and name."""
    done = template(values, *options, chart=chart)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}
