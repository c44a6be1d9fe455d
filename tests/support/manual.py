"""Reads the examples in the docs, so that tests can hold them to what the commands print."""

from tests.support.command import REPOSITORY


def shown_in(page):
    """Return the words of the page's first example command, and the lines shown as its output."""
    example = (REPOSITORY / page).read_text().split("```text\n$ ")[1].split("```")[0]
    command, *lines = example.splitlines()
    return command.split(), lines
