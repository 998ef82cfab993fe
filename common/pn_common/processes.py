"""Keeping a helper process from outliving the one that started it."""

import multiprocessing
import os
import threading


def end_with_parent() -> None:
    """A parent that is killed cannot stop its pool, whose processes would go on for good."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
