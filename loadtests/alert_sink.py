"""A webhook server that counts acknowledged alerts and simulates outages."""

import asyncio
from collections import Counter

from aiohttp import web

from loadtests.load_generator import HOST


class AlertSink:
    def __init__(self, port: int) -> None:
        self.flow_counts: Counter[str] = Counter()  # reported attack flows by flow_uid
        self._port = port
        self._seen_ids: set[str] = set()
        self._outage: str | None = None
        self._recovered = asyncio.Event()

    async def __aenter__(self) -> AlertSink:
        self._runner = web.ServerRunner(
            web.Server(self._handle_request, access_log=None), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, self._port, backlog=1024).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def simulate_outage(self, outage: str, seconds: float) -> None:
        """Fail for `seconds`: `closed` refuses connections, `http_500` returns 500, and `timeout` hangs."""
        self._outage, self._recovered = outage, asyncio.Event()
        if outage == "closed":
            await self.__aexit__()
        await asyncio.sleep(seconds)
        if outage == "closed":
            await self.__aenter__()
        self._outage = None
        self._recovered.set()

    async def _handle_request(self, request: web.BaseRequest) -> web.Response:
        try:
            alerts = await request.json()
        except ConnectionError:
            return web.Response(status=400)
        if self._outage:
            if self._outage == "timeout":
                await self._recovered.wait()
            return web.Response(status=500)
        for alert in alerts:
            if alert["event"]["id"] not in self._seen_ids:
                self._seen_ids.add(alert["event"]["id"])
                self.flow_counts[alert["flowsift"]["flow_uid"]] += alert["flowsift"]["count"]
        return web.Response()
