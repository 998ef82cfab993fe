"""Progress, on standard error, so that standard output holds results only."""

from rich.console import Console
from rich.progress import Progress, TaskID, TimeElapsedColumn

_LINES_A_TASK = 4


class _ProgressLines(Progress):
    """For a file or a pipe, where a bar would show only once it was full."""

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        task = self.tasks[self.task_ids.index(task_id)]
        before = round(task.percentage) * _LINES_A_TASK // 100
        super().advance(task_id, advance)
        if round(task.percentage) * _LINES_A_TASK // 100 > before:
            self.console.out(
                f"{task.description}: {task.percentage:.0f}% after {task.elapsed:.0f} s"
            )


def progress_bars() -> Progress:
    console = Console(stderr=True)
    if not console.is_terminal:
        return _ProgressLines(console=console, disable=True)
    columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
    return Progress(*columns, console=console, refresh_per_second=2)
