"""What every admins' page has: its visitor, lists that are paged, and the last form's result."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel
from sqlalchemy import Select
from sqlalchemy.orm import Session

from triage.service.store.tables import FormResultRow
from triage.service.web.dependencies import ServiceContext
from triage.service.web.pages.forms import address_of
from triage.service.web.pages.render import render
from triage.service.web.pages.sign_in import SignedIn
from triage.service.web.queries import count

Item = TypeVar("Item")
_LAST_PAGE_NUMBER = 10**6


class FormResult(BaseModel):
    """What came of a form. orders.py stores it, and sends the admin back to where the form was."""

    has_failed: bool = False
    lines: list[str]
    section: str = ""  # The list that the form was in. Without one, this is shown at the top.
    position: int = 0  # Its place in that list, from 1.
    typed: dict[str, str] = {}  # What a form that failed is filled with again.


@dataclass
class Page(Generic[Item]):
    """One page of one list."""

    name: str  # Of the list's section in the page. The query gives its number as `NAME_page`.
    size: int
    number: int  # From 1.
    total: int
    items: Sequence[Item] = ()

    @property
    def last_number(self) -> int:
        return max((self.total - 1) // self.size + 1, 1)

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size


class _AdminPage:
    def __init__(self, request: Request, visitor: SignedIn, context: ServiceContext) -> None:
        self.context = context
        self.visitor = visitor
        self.query = request.query_params
        self._url = request.url.remove_query_params("result")

    def page(self, name: str, size: int, total: int) -> Page[Any]:
        """Return the page of a list that the query asks for, or the nearest that there is."""
        page: Page[Any] = Page(name, size, self.page_number(name), total)
        page.number = min(page.number, page.last_number)
        return page

    def page_number(self, name: str) -> int:
        asked = self.query.get(f"{name}_page", "")[:9]
        return min(max(int(asked), 1), _LAST_PAGE_NUMBER) if asked.isdecimal() else 1

    def page_of(
        self,
        session: Session,
        name: str,
        size: int,
        rows: Select[Any],
        view: Callable[[Sequence[Any]], Sequence[Item]] = list,
    ) -> Page[Item]:
        """Load one page of a query's rows. `view` turns them into what the template shows."""
        shown = session.scalars(rows.limit(size)).all()
        # A search that finds little has read every row by now, and need not do so again to count.
        total = len(shown) if len(shown) < size else count(session, rows)
        page = self.page(name, size, total)
        if page.offset:
            shown = session.scalars(rows.limit(size).offset(page.offset)).all()
        page.items = view(shown)
        return page

    def page_of_list(self, name: str, size: int, items: Sequence[Item]) -> Page[Item]:
        page = self.page(name, size, len(items))
        page.items = items[page.offset : page.offset + size]
        return page

    def link(self, **changes: object) -> str:
        """Return this page's own address, with some of its query changed."""
        return address_of(self._url.include_query_params(**changes))

    def render(self, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
        return render(
            self.context,
            template,
            status,
            visitor=self.visitor,
            link=self.link,
            form_id=secrets.token_hex(16),
            result=self._result(),
            **values,
        )

    def _result(self) -> FormResult | None:
        if "result" not in self.query:
            return None
        with self.context.database.reading() as session:
            row = session.get(FormResultRow, self.query["result"])
            return FormResult.model_validate_json(row.result) if row else None


AdminPage = Annotated[_AdminPage, Depends()]
