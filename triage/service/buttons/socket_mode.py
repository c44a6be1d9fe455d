"""Receive clicks through Slack's Socket Mode, which needs no inbound address.

Slack sends each click to any one of an app's connections. So every replica listens, and not only
the leader.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode.builtin import SocketModeClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse
from sqlalchemy.exc import DBAPIError

from triage.service.buttons import clicks
from triage.service.context import Context
from triage.service.notify.outbox import TryLater, Undeliverable
from triage.service.notify.slack_bot import SlackBot
from triage.settings.schema import SlackSettings, read_token
from triage.util.errors import TriageError
from triage.util.periodic import start_periodic

_CHECK_CONNECTION_S = 5
_LONGEST_BACKOFF_S = 60

log = logging.getLogger(__name__)


def read_app_token(settings: SlackSettings) -> str | None:
    """Return None if the site has no buttons. Raises TriageError for a token of another kind."""
    if settings.app_token_file is None:
        return None
    token = read_token(settings.app_token_file, "slack.app_token_file")
    if not token.startswith("xapp-"):
        expected = "an app-level token, which begins with xapp-"
        raise TriageError(
            f"slack.app_token_file ({settings.app_token_file}) should hold {expected}"
        )
    return token


@contextmanager
def listening(context: Context) -> Iterator[None]:
    """Take clicks while the block runs. The service does its other work even if Slack is away."""
    settings = context.settings.slack
    token = read_app_token(settings)
    if token is None:
        yield
        return
    bot = SlackBot(settings, context.clock)
    web_client = WebClient(base_url=f"{settings.api_url}/", retry_handlers=[])
    client = SocketModeClient(token, web_client=web_client, auto_reconnect_enabled=False)

    def take(_: BaseSocketModeClient, request: SocketModeRequest) -> None:
        # Slack shows an error unless it hears from us within 3 s.
        client.send_socket_mode_response(SocketModeResponse(request.envelope_id))
        for click in _clicks_in(request.payload):
            _answer(context, bot, click)

    def stay_connected() -> None:
        try:
            client.connect_to_new_endpoint()  # It does nothing while there is a connection.
        except SlackApiError as error:
            said = error.response.get("error")
            raise TriageError(f"Slack said {said}; check slack.app_token_file") from error

    client.socket_mode_request_listeners.append(take)
    stop = threading.Event()
    name = "connecting to Slack for its buttons"
    start_periodic(
        name, stay_connected, _CHECK_CONNECTION_S, longest_backoff_s=_LONGEST_BACKOFF_S, stop=stop
    )
    try:
        yield
    finally:
        stop.set()
        client.close()


def _clicks_in(payload: dict[str, Any]) -> list[clicks.Click]:
    if payload.get("type") != "block_actions":
        return []
    return [
        clicks.Click(
            member_id=payload["user"]["id"],
            channel=(payload.get("channel") or {}).get("id", ""),
            verb=action["action_id"],
            value=action.get("value", ""),
        )
        for action in payload["actions"]
    ]


def _answer(context: Context, bot: SlackBot, click: clicks.Click) -> None:
    """Carry out a click. If it does nothing, tell the one who clicked why, and nobody else."""
    try:
        refusal = clicks.carry_out(context, bot, click)
    except (TryLater, DBAPIError) as error:
        log.warning("a click could not be taken: %s", getattr(error, "orig", error))
        refusal = "nccl-triage could not take the click just now. Try again."
    if not refusal:
        return
    log.info("%s pressed %s, and nothing was done: %s", click.member_id, click.verb, refusal)
    try:
        bot.whisper(click.channel, click.member_id, f"Nothing was done. {refusal}")
    except (TryLater, Undeliverable) as error:
        log.warning("%s could not be told so: %s", click.member_id, error)
