"""A Messenger for sites with no bot. Incoming webhooks can neither edit nor make threads."""

from http.client import HTTPException
from pathlib import Path

from slack_sdk import WebhookClient

from triage.reports.slack.message import Message
from triage.service.clock import Clock
from triage.service.notify.outbox import Posted, Recipient, TryLater, Undeliverable
from triage.service.notify.retry_after import RetryAfter
from triage.settings.schema import SlackSettings, read_token
from triage.util.errors import TriageError


class SlackWebhooks:
    has_threads = False

    def __init__(self, settings: SlackSettings, clock: Clock) -> None:
        self._owners = _client(settings.webhook_file, "slack.webhook_file")
        admins = _client(settings.admin_webhook_file, "slack.admin_webhook_file")
        self._admins = admins or self._owners
        self._retry_after = RetryAfter(clock)

    def post(self, to: Recipient, message: Message, thread: Posted | None) -> Posted:
        client = self._owners if to.user else self._admins
        if client is None:
            raise Undeliverable("slack.webhook_file is not set")
        self._retry_after.check()
        try:
            answer = client.send(text=message.text, blocks=message.blocks, unfurl_links=False)
        except (OSError, HTTPException) as error:
            raise TryLater(f"cannot reach Slack: {error}") from error
        if answer.status_code == 200:
            return Posted("webhook", "")
        problem = f"Slack answered {answer.status_code} {answer.body[:60]}"
        if answer.status_code in (400, 403, 404, 410):
            raise Undeliverable(problem)
        raise TryLater(problem, self._retry_after.start(answer.headers))

    def edit(self, posted: Posted, message: Message) -> None:
        raise Undeliverable("a webhook cannot edit")


def _client(path: Path | None, setting: str) -> WebhookClient | None:
    if path is None:
        return None
    url = read_token(path, setting)
    if not url.startswith(("https://", "http://")):
        raise TriageError(f"{setting} ({path}) should hold the webhook's URL")
    return WebhookClient(url, retry_handlers=[])
