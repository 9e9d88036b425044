"""Deliver synthetic events to an output without a running service."""

import asyncio
import json

from flowsift.alerts.events import EncodedEvent
from flowsift.outputs.dispatcher import AlertDispatcher
from flowsift.outputs.settings import OutputSettings


def make_events(count=2, padding=0):
    bodies = [json.dumps({"n": number, "pad": "x" * padding}).encode() for number in range(count)]
    return [EncodedEvent(f"id{number}", 1500, body) for number, body in enumerate(bodies)]


def deliver_events(events, **settings):
    async def deliver_and_close():
        dispatcher = AlertDispatcher(OutputSettings(**settings))
        try:
            return await dispatcher.deliver_events(events)
        finally:
            await dispatcher.close()

    return asyncio.run(deliver_and_close())


def parse_lines(body):
    return [json.loads(line) for line in body.splitlines()]
