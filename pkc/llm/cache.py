"""Hands out the cache's pages, and keeps full ones for later prompts that start with the same tokens."""

import itertools
from collections import OrderedDict
from dataclasses import dataclass, field

from pkc.llm.steps import PAGE_TOKENS, pages_for

Key = tuple[int, tuple[int, ...]]  # the serial number of the page before, and the page's own tokens


@dataclass(eq=False)
class Table:
    """One sequence's pages. The first `shared` of them are full, and nobody writes them again."""

    pages: list[int] = field(default_factory=list)
    shared: int = 0


class Cache:
    def __init__(self, pages: int) -> None:
        self._never_used = iter(range(pages))
        self._free: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()  # shared pages with no user, the longest idle first
        self._users: dict[int, int] = {}
        self._page_of: dict[Key, int] = {}
        # A page's number comes back with other tokens, and a serial number never does.
        self._known: dict[int, tuple[Key, int]] = {}
        self._serials = itertools.count(1)
        self.pages = pages

    def _take(self) -> int:
        page = self._free.pop() if self._free else next(self._never_used, None)
        if page is None:
            page, _ = self._idle.popitem(last=False)
            del self._page_of[self._known.pop(page)[0]]
        self._users[page] = 1
        return page

    def _drop(self, page: int) -> None:
        self._users[page] -= 1
        if self._users[page]:
            return
        del self._users[page]
        if page in self._known:
            self._idle[page] = None
        else:
            self._free.append(page)

    def grow(self, table: Table, tokens: int) -> bool:
        """Gives it room for so many tokens, or changes nothing and returns False."""
        missing = pages_for(tokens) - len(table.pages)
        if missing > self.pages - len(self._users):
            return False
        table.pages += [self._take() for _ in range(missing)]
        return True

    def release(self, table: Table) -> None:
        for page in reversed(table.pages):  # so that a prefix outlives what follows it
            self._drop(page)
        table.pages, table.shared = [], 0

    def _next_key(self, table: Table, tokens: list[int]) -> Key:
        start = table.shared * PAGE_TOKENS
        before = self._known[table.pages[table.shared - 1]][1] if table.shared else 0
        return before, tuple(tokens[start : start + PAGE_TOKENS])

    def _adopt(self, table: Table, page: int) -> None:
        """As its next shared page, in place of its own."""
        self._idle.pop(page, None)
        self._users[page] = self._users.get(page, 0) + 1
        place = slice(table.shared, table.shared + 1)
        for own in table.pages[place]:
            self._drop(own)
        table.pages[place] = [page]
        table.shared += 1

    def reuse(self, table: Table, tokens: list[int], most: int) -> None:
        """Takes the pages that others have filled, for the first `most` tokens at most."""
        while table.shared < most // PAGE_TOKENS and (key := self._next_key(table, tokens)) in self._page_of:
            self._adopt(table, self._page_of[key])

    def share(self, table: Table, tokens: list[int], computed: int) -> None:
        """Offers its newly filled pages to others. If one is known already, the two have the same bits."""
        while table.shared < computed // PAGE_TOKENS:
            key = self._next_key(table, tokens)
            if key not in self._page_of:
                self._page_of[key] = table.pages[table.shared]
                self._known[self._page_of[key]] = key, next(self._serials)
            self._adopt(table, self._page_of[key])
