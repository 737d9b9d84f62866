"""A context manager made of several others."""

from abc import ABC, abstractmethod
from contextlib import ExitStack


class Assembly(ABC):
    @abstractmethod
    def _start(self, stack):
        """Start the parts on `stack`. They end with the block, or at once if this fails."""

    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()
