"""`salver predict`: one request to a service, model or graph on the local cluster."""

import json
import os
import sys
from pathlib import Path

import click
import httpx

from salver.commands.connection import run_locally
from salver.commands.options import namespace_option
from salver.errors import UserError
from salver.local.endpoint import Endpoint, locate, reference_to, request_path
from salver.local.home import Home
from salver.local.resources import find, title_of
from salver.local.sample_request import sample_request
from salver.sent_key import KEY_VARIABLE, authorization, key_from_environment, key_from_file
from serving.api.conditions import Condition
from serving.api.own_annotations import SAMPLE_REQUEST
from serving.api.status import ServingObject
from serving.kube.client import Client
from serving.text import decode_text
from serving.wording import printable


@click.command()
@click.argument("name")
@namespace_option("default")
@click.option("-d", "--data", metavar="BODY", help="The request: its text, @FILE, or - for standard input.")
@click.option("-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="A header to add.")
@click.option("--path", help="Default: the V1, V2 or OpenAI path, whichever the request is written for.")
@click.option(
    "--key-file", metavar="FILE", help=f"A file with the key to send. Default: ${KEY_VARIABLE}, if one is needed."
)
def command(
    name: str, namespace: str | None, data: str | None, headers: tuple[str, ...], path: str | None, key_file: str | None
) -> None:
    """Send a request through the gateway and print the answer as it arrives. Exits with 1 if that is an error.

    NAME is an InferenceService, TrainedModel or InferenceGraph; write isvc/NAME, tm/NAME or ig/NAME if it could be
    several. Without --data, it sends the request that `salver up` prints.

    \b
    Example:
      salver predict iris -d '{"instances": [[6.8, 2.8, 4.8, 1.4]]}'
    """
    home = Home.current()

    async def look_up(client: Client) -> tuple[ServingObject, Endpoint, str | None]:
        resource = await find(client, namespace or client.namespace, name)
        if (endpoint := await locate(client, resource, home)) is None:
            raise UserError(f"{title_of(resource)} has no route.{_unready(resource)}")
        return resource, endpoint, await sample_request(client, resource, endpoint) if data is None else None

    resource, endpoint, sample = run_locally(home, look_up)
    if data is not None:
        body = _body(data)
    elif sample:
        body = sample.encode()
    else:
        raise click.UsageError(f"give the request with --data; {title_of(resource)} has no {SAMPLE_REQUEST}.")
    url = f"{endpoint.url}/{(path or request_path(resource, body)).removeprefix('/')}"
    key = _key(key_file, endpoint)
    try:
        sent = httpx.Headers({"Content-Type": "application/json", **endpoint.headers})
        sent.update(authorization(key))
        sent.update(dict(map(_header, headers)))
        with httpx.stream(
            "POST", url, content=body, headers=sent, timeout=None, trust_env=False, verify=False
        ) as answer:
            chunk = b"\n"
            for chunk in answer.iter_bytes():
                click.echo(chunk, nl=False)
            click.echo(nl=not chunk.endswith(b"\n"))
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise UserError(f"the request to {url} failed: {error}") from error
    if not answer.is_success:
        advice = _advice(answer, resource, endpoint) + _unready(resource)
        raise UserError(f"{url} answered {answer.status_code} {answer.reason_phrase}.{advice}")


def _key(key_file: str | None, endpoint: Endpoint) -> bytes | None:
    if key_file is not None:
        return key_from_file(key_file)
    # Where nothing checks a key, nothing keeps it from the model either.
    return key_from_environment() if endpoint.needs_key else None


def _advice(answer: httpx.Response, resource: ServingObject, endpoint: Endpoint) -> str:
    if answer.status_code == 401 and endpoint.needs_key:
        create = f"export {KEY_VARIABLE}=$(salver keys create {reference_to(resource)} CALLER)"
        if "Authorization" in answer.request.headers:
            return f" The key is revoked, another service's, or too new to have reached the pods. For another: {create}"
        return f" Put a key in ${KEY_VARIABLE}, or name its file with --key-file. To make one: {create}"
    if wait := answer.headers.get("Retry-After"):
        return f" Retry-After: {printable(wait)}{' s' if wait.isdecimal() else ''}."
    return ""


def _body(data: str) -> bytes:
    if data not in ("-", "@-") and not data.startswith("@"):
        return os.fsencode(data)
    try:
        contents = sys.stdin.buffer.read() if data in ("-", "@-") else Path(data[1:]).expanduser().read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {data[1:]}: {error.strerror}") from error
    # Windows tools save JSON with a byte order mark, or as UTF-16, and servers take neither.
    try:
        json.loads(text := decode_text(contents))
    except (ValueError, RecursionError):
        return contents  # An image or a tensor is sent as it is.
    return text.encode()


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not (colon and name.strip()):
        raise click.BadParameter(f"{text!r} is not 'NAME: VALUE'", param_hint="--header")
    return name.strip(), value.strip()


def _unready(resource: ServingObject) -> str:
    ready = Condition.of(resource, "Ready")
    return "" if ready.is_true else f" It is not Ready: {ready.message or ready.reason}"
