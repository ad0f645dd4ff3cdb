"""`salver render`"""

import sys
from collections.abc import Sequence

import click

from salver.commands.options import file_options, namespace_option, output_option, read_files, with_option
from salver.commands.output import echo_findings, echo_json
from salver.files.writing import to_yaml
from salver.kinds import PARENTS
from salver.preview.children import render_parent
from salver.preview.findings import Finding
from salver.preview.offline import apply_offline
from serving.api.problems import Problem
from serving.kube.objects import AnyObject


@click.command()
@file_options
@with_option()
@namespace_option("`default`, for objects that name none")
@output_option("yaml", "json")
def command(files: Sequence[str], recursive: bool, existing: Sequence[str], namespace: str | None, output: str) -> None:
    """Print the objects that services and graphs become, without a cluster.

    Each Deployment or Knative Service also gives one Pod, as the pod webhook leaves it. Exits with 1 if
    an object would be refused or cannot be rendered in full.

    \b
    Examples:
      salver render -f examples/iris.yaml
      kubectl get -n kserve cm/inferenceservice-config -o yaml | salver render -f iris.yaml --with -
    """
    documents = read_files(files, recursive=recursive)
    cluster = apply_offline(documents, read_files(existing, recursive=recursive), namespace or "default")
    view, findings = cluster.view(), cluster.findings
    objects: dict[tuple[str, ...], AnyObject] = {}
    for admitted in cluster.admitted:
        if admitted.kind in PARENTS:
            rendering = render_parent(admitted.object, view)
            findings += [Finding.of(admitted.document, Problem("", failure)) for failure in rendering.failures]
            for obj in rendering.objects:
                identity = (obj["apiVersion"], obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"])
                if objects.setdefault(identity, obj) != obj:
                    cause = f"needs the {obj['kind']} {obj['metadata']['name']}, and so does another object"
                    findings.append(Finding.of(admitted.document, Problem("metadata.name", cause, "rename one")))

    items = list(objects.values())
    if output == "json":
        echo_json({"apiVersion": "v1", "kind": "List", "items": items})
    else:
        click.echo(to_yaml(items), nl=False)
    echo_findings(findings, err=True)
    if not items and not findings:
        click.echo("There is no InferenceService or InferenceGraph that has children.", err=True)
    sys.exit(1 if any(not finding.problem.warning for finding in findings) else 0)
