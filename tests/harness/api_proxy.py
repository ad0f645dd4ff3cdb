"""A proxy on loopback before a real API server, which can refuse requests, and hold back or expire watches."""

import asyncio
import json
import ssl
import threading
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web


class ApiProxy:
    """An async context manager. Its clients act as the user `manager`, through `kubeconfig`."""

    def __init__(self, server, folder):
        self.kubeconfig = folder / "proxy.kubeconfig"
        self.requests = []
        """(method, path, query) of every request."""
        self.refuse = lambda request: None
        """Gives a response to send in place of the API server's."""
        self.lose_answer = lambda request: False
        """Whether to let a request through and then hang up."""
        self.flowing = asyncio.Event()
        """While it is clear, watch events are held back."""
        self.flowing.set()
        self._server = server
        self._watches = {}
        self._writes_under_way = 0

    async def __aenter__(self):
        tls = ssl.create_default_context(cafile=self._server.pki.authority.certificate)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0), timeout=aiohttp.ClientTimeout(), read_bufsize=2**21
        )
        self._runner = web.ServerRunner(web.Server(self._serve, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        config = json.loads(self._server.kubeconfig("manager").read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self._runner.addresses[0][1]}"}
        self.kubeconfig.write_text(json.dumps(config))
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    @property
    def open_watches(self):
        return len(self._watches)

    @property
    def idle(self):
        """Whether every write that has come in has been answered."""
        return not self._writes_under_way

    async def expire_watches(self):
        """End every watch as the API server does when it has compacted its history. Held events are lost."""
        error = {"type": "ERROR", "object": status(410, "Expired", "too old resource version")}
        for response, relay in list(self._watches.values()):
            relay.cancel()
            with suppress(ConnectionError):
                await response.write(json.dumps(error).encode() + b"\n")

    def close_watches(self):
        for _, relay in self._watches.values():
            relay.cancel()

    async def _serve(self, request):
        self.requests.append((request.method, request.path, dict(request.query)))
        self._writes_under_way += request.method != "GET"
        try:
            return await self._answer(request)
        finally:
            self._writes_under_way -= request.method != "GET"

    async def _answer(self, request):
        body = await request.read()
        if (refusal := self.refuse(request)) is not None:
            return refusal
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        url = self._server.url + request.path_qs
        async with self._session.request(request.method, url, data=body or None, headers=headers) as answer:
            if "watch" in request.query and answer.ok:
                return await self._stream(request, answer)
            if self.lose_answer(request):
                request.transport.abort()
            return web.Response(status=answer.status, body=await answer.read(), content_type=answer.content_type)

    async def _stream(self, request, answer):
        response = web.StreamResponse()
        await response.prepare(request)

        async def relay():
            with suppress(ConnectionError, aiohttp.ClientError):
                async for line in answer.content:
                    await self.flowing.wait()
                    await response.write(line)

        self._watches[id(response)] = response, (task := asyncio.create_task(relay()))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            del self._watches[id(response)]
        return response


class ThreadedApiProxy(ApiProxy):
    """A plain context manager, for tests that have no event loop."""

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        return self._run(self.__aenter__())

    def __exit__(self, *_):
        self._run(self.__aexit__())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def losing_events(self):
        """No watch hears of what happens in the block, and all expire at its end."""
        self.flowing.clear()
        yield
        self._run(self.expire_watches())
        self._loop.call_soon_threadsafe(self.flowing.set)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def status(code, reason, message):
    return {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}


def refusal(code, reason="", retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response(status(code, reason, f"refused with {code}"), status=code, headers=headers)
