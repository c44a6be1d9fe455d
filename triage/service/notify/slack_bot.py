"""A Messenger that posts as the Slack app's bot. It finds each job's owner, and can edit."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import NamedTuple

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from triage.reports.slack.message import Message, escape, section
from triage.service.clock import Clock
from triage.service.notify.outbox import Posted, Recipient, TryLater, Undeliverable, Unwanted
from triage.service.notify.retry_after import RetryAfter
from triage.settings.schema import SlackSettings, read_token

_UNKNOWN_FOR_S = 6 * 3600
_SLACK_ID = re.compile(r"[UWCG][A-Z0-9]{8,20}")  # U and W are members, and C and G are channels.
_CODE = re.compile(r"[a-z_0-9]+")
# The errors that are worth waiting out. Any other, such as a read-only channel or a scope that an
# e-mail address needs, is taken to last, and the message goes to its next destination.
_PASSING = {
    *("ratelimited", "rate_limited", "request_timeout", "message_limit_exceeded"),
    *("internal_error", "fatal_error", "service_unavailable"),
    *("team_added_to_org", "org_login_required"),  # The workspace is being migrated.
}
# With these no destination would do, so messages wait for the admin to mend the token.
_BAD_TOKEN = {"not_authed", "invalid_auth", "account_inactive", "token_revoked", "token_expired"}


class _Destination(NamedTuple):
    address: str  # An e-mail address or a Slack ID.
    private: bool  # Only the job's own user reads it.
    thread_ts: str | None = None


class SlackBot:
    has_threads = True

    def __init__(self, settings: SlackSettings, clock: Clock) -> None:
        self.settings = settings
        path = settings.token_file
        self._token = read_token(path, "slack.token_file") if path else None
        # The outbox does the retrying, because it survives a restart.
        self._client = WebClient(self._token, f"{settings.api_url}/", retry_handlers=[])
        self._member_ids: dict[str, str] = {}
        self._unknown_until: dict[str, float] = {}  # For addresses that Slack does not know.
        self._clock = clock
        self._retry_after = RetryAfter(clock)

    def post(self, to: Recipient, message: Message, thread: Posted | None) -> Posted:
        """Post at the first destination that takes the message."""
        if not self._token:
            raise Undeliverable("neither slack.token_file nor slack.webhook_file is set")
        problems = []
        for address, private, thread_ts in self._destinations(to, thread):
            try:
                with self._outbox_errors():
                    answer = self._client.chat_postMessage(
                        channel=self._channel(address),
                        thread_ts=thread_ts,
                        text=message.text,
                        blocks=message.blocks_for(private),
                        mrkdwn=False,
                        unfurl_links=False,
                    )
                return Posted(answer["channel"], answer["ts"], private)
            except Undeliverable as error:
                problems.append(str(error))
        setting = "fallback_channel" if to.user else "admin_channel"
        if not getattr(self.settings, setting):
            problems.append(f"slack.{setting} is not set")
        raise Undeliverable(", and ".join(dict.fromkeys(problems)))

    def edit(self, posted: Posted, message: Message) -> None:
        blocks = message.blocks_for(posted.private)
        with self._outbox_errors():
            self._client.chat_update(
                channel=posted.channel, ts=posted.ts, text=message.text, blocks=blocks
            )

    def is_member(self, person: str, member_id: str) -> bool:
        """Return whether a user of the cluster, an e-mail address or an ID is this Slack member."""
        if "@" in person or _SLACK_ID.fullmatch(person):
            return self._is_address_of(person, member_id)
        return self.is_account_of(person, member_id)

    def is_account_of(self, user: str, member_id: str) -> bool:
        """Like `is_member`, for a job's user. Its name is never taken for an address or an ID."""
        return self._is_address_of(self._own(user), member_id)

    def whisper(self, channel: str, member_id: str, text: str) -> None:
        """Post a line that only this member sees."""
        with self._outbox_errors():
            self._client.chat_postEphemeral(
                channel=channel, user=member_id, text=escape(text), blocks=[section(text)]
            )

    def _destinations(self, to: Recipient, thread: Posted | None) -> list[_Destination]:
        """List where to post, best first: the thread, whom the job named, its user, a fallback."""
        settings = self.settings
        if to.user is None:
            channels = [
                settings.admin_channel,
                settings.admin_channel and settings.fallback_channel,
            ]
            return [_Destination(channel, private=False) for channel in channels if channel]
        own = self._address_of(to.user)
        own = self._own(to.user) if own == "none" else own  # Such a user still hears of a hold.
        named = to.notify
        if named and "@" not in named and not _SLACK_ID.fullmatch(named):
            named = self._address_of(named)  # The job named another user of the cluster.
        named_refuses = to.notify in to.opted_out or self._reaches_any(named, to.opted_out)
        if named_refuses:
            named = ""
        destinations = []
        # A thread may have begun before its reader opted out.
        if thread and not (to.user in to.opted_out if thread.private else named_refuses):
            destinations.append(_Destination(thread.channel, thread.private, thread.ts))
        if named and named != settings.admin_channel:  # No job may write in the admins' channel.
            destinations.append(_Destination(named, private=named == own))
        if to.user in to.opted_out:
            if not (named and destinations):
                raise Unwanted
            return destinations
        if own:
            destinations.append(_Destination(own, private=_is_a_person(own)))
        if settings.fallback_channel:
            destinations.append(_Destination(settings.fallback_channel, private=False))
        return destinations

    def _reaches_any(self, address: str, users: frozenset[str]) -> bool:
        """Return whether an address is one of these users' own. It may be given in another form."""
        if not users or not _is_a_person(address):
            return False
        try:
            with self._outbox_errors():
                member_id = self._channel(address)
        except Undeliverable:
            return False
        now = self._clock.monotonic()
        for own in map(self._own, users):
            # Those who have left would otherwise each cost a call to Slack for every message.
            if self._unknown_until.get(own, 0) > now:
                continue
            if self._is_address_of(own, member_id):
                return True
            if "@" in own and own not in self._member_ids:
                self._unknown_until[own] = now + _UNKNOWN_FOR_S
        return False

    def _address_of(self, user: str) -> str:
        """Return a cluster user's address by the settings, or an empty string."""
        pattern = self.settings.email_pattern or ""
        return self.settings.users.get(user) or pattern.replace("{user}", user)

    def _is_address_of(self, address: str, member_id: str) -> bool:
        try:
            with self._outbox_errors():
                return self._channel(address) == member_id
        except Undeliverable:
            return False  # Slack knows no such address.

    def _own(self, user: str) -> str:
        """Return the address of the user in person, even if messages go to a channel or nowhere."""
        address = self._address_of(user)
        if _is_a_person(address):
            return address
        return (self.settings.email_pattern or "").replace("{user}", user)

    def _channel(self, address: str) -> str:
        """Return the ID to post to. Posting to a member's ID is a direct message."""
        if "@" in address and address not in self._member_ids:
            answer = self._client.users_lookupByEmail(email=address)
            self._member_ids[address] = answer["user"]["id"]
        return self._member_ids.get(address, address)

    @contextmanager
    def _outbox_errors(self) -> Iterator[None]:
        """Turn the errors of a Slack call into TryLater or Undeliverable."""
        self._retry_after.check()
        try:
            yield
        except SlackApiError as error:
            answer = error.response
            code = str(answer.get("error") or "an answer that is not Slack's")[:100]
            # Slack refuses with 200. Any other status is a rate limit, an outage or a proxy's.
            is_refusal = getattr(answer, "status_code", None) == 200 and _CODE.fullmatch(code)
            if is_refusal and code not in _PASSING | _BAD_TOKEN:
                raise Undeliverable(f"Slack said {code}") from error
            after_s = self._retry_after.start(getattr(answer, "headers", {}))
            raise TryLater(f"Slack said {code}", after_s) from error
        except (OSError, HTTPException) as error:
            raise TryLater(f"cannot reach Slack: {error}") from error


def _is_a_person(address: str) -> bool:
    return "@" in address or address.startswith(("U", "W"))
