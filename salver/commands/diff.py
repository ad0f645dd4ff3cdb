"""`salver diff`"""

import difflib
import sys
from collections.abc import Iterator, Sequence

import click

from salver.commands.connection import Connection, cluster_options
from salver.commands.options import file_options, namespace_option, output_option, read_files, with_option
from salver.commands.output import echo_findings, echo_json, errors_exit_with_2, paint
from salver.files.writing import to_yaml
from salver.local.endpoint import gateway_port_of
from salver.local.home import Home
from salver.local.local_paths import localize
from salver.local.restart_preview import add_local_restarts
from salver.preview.changes import Change
from salver.preview.children import has_pods
from salver.preview.findings import Finding
from salver.preview.offline import MANAGER_NAMESPACE, apply_offline
from salver.preview.proposal import Effect, Proposal
from salver.preview.snapshot import Snapshot
from serving.kube.client import Client
from serving.kube.objects import Manifest
from serving.wording import counted, printable

_VERBS = {"create": "created", "update": "changed", "delete": "deleted"}
_COLOURS = {"+": "green", "-": "red"}


@click.command()
@file_options
@with_option("They stand in for what you may not read there.")
@namespace_option("the kubeconfig's, for objects that name none")
@click.option(
    "--manager-namespace", metavar="NAME", default=MANAGER_NAMESPACE, help="Where the ConfigMap is. Default: kserve."
)
@output_option()
@cluster_options
def command(
    files: Sequence[str],
    recursive: bool,
    existing: Sequence[str],
    namespace: str | None,
    manager_namespace: str,
    output: str,
    connection: Connection,
) -> None:
    """Show what applying manifests would change in a cluster, and whether pods would restart. It only reads.

    A runtime or the inferenceservice-config ConfigMap in the files shows its effect on every service that uses it.
    Exits with 0 if nothing would change, 1 if something would, and 2 if an object would be refused or on an error.

    It uses the local cluster if that is running, unless --context, --kubeconfig or $KUBECONFIG chooses another.
    On the local one it shows what `salver up` would do, so it also sees a model or code that was saved again.

    \b
    Example:
      salver diff -f iris.yaml -n team
    """

    async def compare(client: Client) -> tuple[list[Effect], list[Finding], list[str]]:
        known = apply_offline((), assumed, namespace or client.namespace)
        snapshot = await Snapshot.take(client, manager_namespace, known.all_objects())
        proposal = Proposal(snapshot, namespace or client.namespace)
        if gateway_port_of(client) is None:
            effects = await proposal.effects_of(documents)
        else:
            settings = Home.current().settings()
            as_up_sends = [localize(document, settings, python=None) for document in documents]
            effects = await proposal.effects_of(as_up_sends)
            await add_local_restarts(effects, client, as_up_sends, namespace or client.namespace)
        return effects, [*known.findings, *proposal.findings], sorted(snapshot.unseen)

    with errors_exit_with_2():
        documents = read_files(files, recursive=recursive)
        assumed = read_files(existing, recursive=recursive)
        effects, findings, unseen = connection.or_local().run(compare)

    changes = [change for effect in effects for change in (effect.own, *effect.children.changes) if change]
    if output == "json":
        restarts = any(change.restarts for change in changes)
        verdicts = {"changed": bool(changes), "restarts": restarts, "unseen": unseen}
        details = {"resources": list(map(_as_json, effects)), "findings": [each.to_json() for each in findings]}
        echo_json(verdicts | details)
    else:
        for line in (line for effect in effects for line in _describe(effect)):
            click.echo(line)
        echo_findings(findings, err=True)
        if unseen:
            click.echo(f"Could not read {'; '.join(unseen)}.", err=True)
            click.echo("Files given with --with, or else a fresh install's settings, stood in for them.", err=True)
        if effects:
            click.echo(_summary(changes, complete=not any(effect.children.failures for effect in effects)))
    is_refused = any(not finding.problem.warning for finding in findings)
    sys.exit(2 if is_refused else 1 if changes else 0)


def _describe(effect: Effect) -> Iterator[str]:
    verb = _VERBS[effect.own.action] if effect.own else "affected" if effect.children.changes else "unchanged"
    yield paint(f"{effect.kind.name} {effect.key}: {verb}", bold=True)
    if effect.own:
        yield from _difference(effect.own, "  ")
    for change in effect.children.changes:
        pods = {"create": ", pods start", "delete": ", pods stop", "update": ", pods restart" * change.restarts}
        note = paint(pods[change.action], "yellow", bold=True) if has_pods(change.object) else ""
        yield f"  {change.object['kind']} {change.key.name}: {_VERBS[change.action]}{note}"
        yield from _difference(change, "    ")
    for failure in effect.children.failures:
        yield f"  {paint('Not rendered', 'red', bold=True)}: {failure}"


def _difference(change: Change, indent: str) -> Iterator[str]:
    yield from (f"{indent}~ {printable(name)} was edited" for name in change.edited)
    if change.against_live:
        yield from (f"{indent}~ {path}" for path in change.paths)
    elif change.before and change.after:
        before, after = (to_yaml([side], sort_keys=True).splitlines() for side in (change.before, change.after))
        for line in list(difflib.unified_diff(before, after, n=2, lineterm=""))[3:]:
            yield indent + ("..." if line.startswith("@@") else paint(line, _COLOURS.get(line[0])))


def _summary(changes: Sequence[Change], *, complete: bool) -> str:
    restarted = [str(change.key) for change in changes if change.restarts]
    if restarted:
        pods = f"Pods restart in {', '.join(restarted)}."
    else:
        pods = "No pods restart." if complete else "What could not be rendered is not counted."
    return f"{counted(len(changes), 'object')} would change. {pods}"


def _as_json(effect: Effect) -> Manifest:
    def described(change: Change) -> Manifest:
        identity = {"apiVersion": change.object["apiVersion"], "kind": change.object["kind"], "name": change.key.name}
        verdict = {"action": change.action, "paths": change.paths, "restarts": change.restarts}
        return identity | verdict | ({"edited": change.edited} if change.edited else {})

    return {
        "kind": effect.kind.name,
        "namespace": effect.key.namespace,
        "name": effect.key.name,
        "action": effect.own.action if effect.own else "none",
        "paths": effect.own.paths if effect.own else (),
        "children": list(map(described, effect.children.changes)),
        "failures": effect.children.failures,
    }
