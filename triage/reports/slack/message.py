"""A Slack message, and the blocks that it is built of.

A user's text must never become a mention or a link. So it goes only in `plain_text` blocks, and is
escaped in a message's fallback text.
"""

from typing import Any

from pydantic import BaseModel, Field

from triage.util.text import printable

Block = dict[str, Any]
_LINE_LIMIT = 700  # A phone's screen holds little more.
_TEXT_LIMIT = 3900  # Slack allows 4,000 characters in the fallback text of an edit.


class Message(BaseModel, populate_by_name=True):
    """A Slack message. The outbox stores it as JSON, with the aliases as its keys."""

    text: str  # The fallback text, which notifications show.
    blocks: list[Block]
    private_blocks: list[Block] = []  # Added where only the job's own user reads the message.
    # A webhook cannot edit a message, so it posts a new version only if this key has changed.
    dedup_key: str = Field(alias="gist")

    def blocks_for(self, private: bool) -> list[Block]:
        return self.blocks + self.private_blocks if private else self.blocks


def build(title: str, lines: list[str], small_print: str, dedup_key: str) -> Message:
    """Build a message within Slack's limits. Only the small print is markup."""
    title = printable(title, 150)
    lines = [printable(line, _LINE_LIMIT) for line in lines]
    text = escape("\n".join([title, *lines]))
    if len(text) > _TEXT_LIMIT:
        text = text[:_TEXT_LIMIT].rpartition("\n")[0]
    blocks: list[Block] = [{"type": "header", "text": plain(title)}]
    blocks += map(section, lines)
    blocks.append(footer(small_print))
    return Message(text=text, blocks=blocks, dedup_key=dedup_key)


def section(line: str) -> Block:
    return {"type": "section", "text": plain(printable(line, _LINE_LIMIT))}


def footer(mrkdwn: str) -> Block:
    return {"type": "context", "elements": [{"type": "mrkdwn", "text": mrkdwn}]}


def link(url: str, label: str) -> str:
    return f"<{escape(url)}|{label}>"


def plain(text: str) -> Block:
    return {"type": "plain_text", "text": text, "emoji": False}


def escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
