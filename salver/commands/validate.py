"""`salver validate`"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import click

from salver.commands.options import file_options, namespace_option, output_option, with_option
from salver.commands.output import echo_findings, echo_json
from salver.files.documents import Document, Reader, parse_documents
from salver.files.sources import expand
from salver.preview.admission import known_kind, misnamed_kind
from salver.preview.checks import check_together
from salver.preview.findings import Finding
from salver.preview.legacy import legacy_blocks, rewrite
from salver.preview.offline import apply_offline
from serving.wording import counted
from serving.yaml.position import FileError, Position


@click.command()
@file_options
@with_option()
@namespace_option("`default`, for objects that name none")
@click.option("--fix", is_flag=True, help="Rewrite legacy blocks such as `sklearn:` as `model:`, keeping comments.")
@click.option("--strict", is_flag=True, help="Count warnings as failures.")
@output_option()
def command(
    files: Sequence[str],
    recursive: bool,
    existing: Sequence[str],
    namespace: str | None,
    fix: bool,
    strict: bool,
    output: str,
) -> None:
    """Check manifests as the API server and the webhooks would, without a cluster.

    An error is something that a cluster would refuse, or that cannot work once it is admitted. A warning only looks
    wrong: an annotation that has no effect, or a runtime or parent that is in none of the files. Exits with 1 if there
    is an error.

    \b
    Examples:
      salver validate -f examples/
      kustomize build overlays/prod | salver validate --strict -f -
    """
    if fix and "-" in files:
        raise click.UsageError("--fix rewrites files, so it cannot take standard input.")
    reader = Reader()
    given, known = _Files(reader), _Files(reader)
    given.read(files, recursive=recursive, fix=fix)
    known.read(existing, recursive=recursive)
    if not given.documents and not given.findings:
        given.findings.append(Finding.of_error(FileError(Position(", ".join(files)), "has no objects")))

    cluster = apply_offline(given.documents, known.documents, namespace or "default")
    legacy = [Finding.of(each, block.problem) for each in given.documents for block in legacy_blocks(each)]
    findings = [*given.findings, *known.findings, *cluster.findings, *check_together(cluster), *legacy]
    findings = sorted(map(Finding.judged_by_effect, findings), key=lambda finding: finding.position)
    warnings = sum(finding.problem.warning for finding in findings)
    errors = len(findings) - warnings
    checked = sum(bool(known_kind(each.object) or misnamed_kind(each.object)) for each in given.documents)
    skipped = len(given.documents) - checked

    if output == "json":
        totals = {"valid": not errors, "checked": checked, "skipped": skipped, "fixed": given.fixed}
        echo_json(totals | {"findings": [finding.to_json() for finding in findings]})
    else:
        for name, count in given.fixed.items():
            click.echo(f"{name}: rewrote {counted(count, 'legacy block')}")
        echo_findings(findings)
        others = f" Skipped {skipped} of other kinds." if skipped else ""
        click.echo(
            f"Checked {counted(checked, 'object')}: {counted(errors, 'error')}, {counted(warnings, 'warning')}.{others}"
        )
    sys.exit(1 if errors or (strict and warnings) else 0)


@dataclass
class _Files:
    """A file that cannot be read is a finding like any other, and does not hide those of the next file."""

    reader: Reader
    documents: list[Document] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    fixed: dict[str, int] = field(default_factory=dict)

    def read(self, names: Iterable[str], *, recursive: bool, fix: bool = False) -> None:
        for name in names:
            try:
                for file in expand([name], recursive=recursive):
                    self._read_file(file, fix)
            except FileError as error:
                self.findings.append(Finding.of_error(error))

    def _read_file(self, name: str, fix: bool) -> None:
        try:
            source, documents = self.reader.read(name)
            source, count = rewrite(source, documents) if fix else (source, 0)
            if count:
                source.save()
                self.fixed[name] = count
            self.documents += parse_documents(source) if count else documents
        except FileError as error:
            self.findings.append(Finding.of_error(error))
