"""What members state about their tables, and the names under which they count their cells."""

from dataclasses import field
from typing import Literal

from fedguild.data.tables_dates import DateOrder
from fedguild.wire import tagged

# A category or a special number is counted as its column's place, this mark, and its text.
MARK = "\x1f"

Part = Literal["all", "features", "label", "numbers"]


@tagged("Schema")
class Schema:
    """A table's features, and which of them hold text.

    numbers: the columns that a member's keys declare to hold numbers.
    special: by column, the numbers that stand for no amount. A member lists only the columns.
    weighted: the members that have sample weights.
    Under privacy a member states only what its header and its keys say.
    """

    columns: tuple[str, ...]
    text: tuple[str, ...] = ()
    label_is_quantity: bool = False
    has_few_rows: bool = False
    numbers: tuple[str, ...] = ()
    special: dict[str, tuple[float, ...]] = field(default_factory=dict)
    weighted: tuple[str, ...] = ()
    dates: DateOrder | None = None

    def __post_init__(self) -> None:
        if not {*self.text, *self.numbers, *self.special} <= set(self.columns):
            raise ValueError("the schema describes a column that it does not list")

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.columns if name not in self.text]

    def prefix(self, column: str) -> str:
        return f"{self.columns.index(column)}{MARK}"
