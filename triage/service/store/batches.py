"""Store uploads that arrive together in one transaction, and so with one flush to disk.

When a large job ends or goes quiet, thousands of nodes send at once. Each request waits here until
its upload is on disk.
"""

import asyncio
import traceback
from abc import ABC, abstractmethod
from typing import Generic, Protocol, TypeVar

from sqlalchemy.exc import OperationalError

_BATCH_UPLOADS = 256
_BATCH_BYTES = 4 << 20
# While uploads keep coming, the writer pauses between batches. A batch of a large job costs some
# milliseconds however few it holds, so it pays to let them gather. The server also gets the
# interpreter to itself, to answer the last batch and read the next.
_PAUSE_S = 0.12


class _HasBody(Protocol):
    @property
    def body(self) -> bytes: ...


Upload = TypeVar("Upload", bound=_HasBody)
Parsed = TypeVar("Parsed")


class Batches(ABC, Generic[Upload, Parsed]):
    """A queue of one kind of upload. They stay compressed in memory while they wait."""

    def __init__(self) -> None:
        self._queue: list[tuple[Upload, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None

    @abstractmethod
    def _parse(self, upload: Upload) -> Parsed:
        """Return what it takes to file the upload, or raise if it is to be refused."""

    @abstractmethod
    def _commit(self, parsed: list[tuple[Upload, Parsed]]) -> None:
        """Store all of these in one transaction."""

    async def store(self, upload: Upload) -> None:
        """Return once the upload is on disk, or raise what kept it from being stored."""
        stored = asyncio.get_running_loop().create_future()
        self._queue.append((upload, stored))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_queue())
        try:
            await stored
        finally:
            del stored  # It holds any error, whose traceback holds this frame and so the upload.

    async def _write_queue(self) -> None:
        while self._queue:
            batch = self._take_batch()
            errors = await asyncio.to_thread(self._write, [upload for upload, _ in batch])
            for (_, stored), error in zip(batch, errors, strict=True):
                if stored.done():  # Its request was cancelled.
                    continue
                if error:
                    stored.set_exception(error)
                else:
                    stored.set_result(None)
            if self._queue:
                await asyncio.sleep(_PAUSE_S)

    def _take_batch(self) -> list[tuple[Upload, asyncio.Future[None]]]:
        batch = []
        size = 0
        for upload, stored in self._queue[:_BATCH_UPLOADS]:
            batch.append((upload, stored))
            size += len(upload.body)
            if size >= _BATCH_BYTES:
                break
        del self._queue[: len(batch)]
        return batch

    def _write(self, uploads: list[Upload]) -> list[Exception | None]:
        """Parse and store the uploads. Return each one's error, or None if it was stored."""
        errors: list[Exception | None] = []
        parsed = []
        for upload in uploads:
            try:
                parsed.append((upload, self._parse(upload)))
                errors.append(None)
            except Exception as error:
                errors.append(_without_what_it_read(error))
        try:
            self._commit(parsed)
        except Exception as commit_error:
            database_is_down = isinstance(commit_error, OperationalError)
            if database_is_down or len(parsed) <= 1:
                return [error or commit_error for error in errors]
            # One upload may be to blame, so each is tried on its own.
            return [self._write([upload])[0] for upload in uploads]
        return errors


def _without_what_it_read(error: Exception) -> Exception:
    """Let go of a refused upload's text and batch, which the error's frames and its cause hold.

    A small upload can hold megabytes of text, and a batch keeps its errors until it is written.
    """
    error.add_note("".join(traceback.format_tb(error.__traceback__)))  # In case it is a bug.
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)
