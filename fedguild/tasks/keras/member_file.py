"""Reads a member's rows as its keys and the job's options say."""

from fedguild.clients.context import MemberContext
from fedguild.clients.horizontal.holdout import own_holdout_key
from fedguild.data.labels import Labels, same_class
from fedguild.data.roles import role_columns
from fedguild.data.rows_alone import check_rows_alone
from fedguild.errors import InputError
from fedguild.tasks.keras.classes import AgreedClasses
from fedguild.tasks.keras.messages import KerasOptions
from fedguild.tasks.keras.rows import MemberRows, read_member_rows


def read_own_rows(context: MemberContext[KerasOptions]) -> MemberRows:
    options, keys, private = context.options, context.data_set, context.budget is not None
    if keys.label is None:
        raise InputError(f"{context.name} names no `label` column")
    keys.refuse("monotone", "bins", task="keras")
    if keys.class_weight == "balanced":
        raise InputError(
            'A member of a keras job knows only its own rows, so classes cannot be "balanced". '
            "Give the factors, as in class_weight = { bad = 10 }."
        )
    key = own_holdout_key(context)
    rows = read_member_rows(context.data, keys, options.held_share, key, private=private)
    if private:
        check_rows_alone(rows.table, role_columns(keys))
    listed = options.listed_classes
    if keys.positive is not None and options.label_kind == "quantity":
        raise InputError("`positive` names one of two classes, but the job's label is a quantity.")
    if (
        keys.positive is not None
        and listed
        and not (len(listed) == 2 and same_class(listed[1], str(keys.positive)))
    ):
        raise InputError(
            f"`positive` is {keys.positive!r}, which is not the positive one of the job's "
            "`classes`. Remove one of the two keys."
        )
    # Under privacy, failing would tell the server that some row has another label.
    if not private:
        check_classes(rows, AgreedClasses(listed))
        one_class = len(set(rows.table.text(rows.label))) < 2
        if keys.positive is not None and not one_class:
            Labels.fit(rows.table, rows.label)  # raises unless it names one of two classes
    return rows


def check_classes(rows: MemberRows, classes: AgreedClasses) -> None:
    """Raise at a label that is none of these classes, if there are any."""
    indices = classes.indices(rows.table, rows.label)
    if classes.names and (indices < 0).any():
        row = int(indices.argmin())
        hint = " Name this member's `positive` class." * classes.by_positive
        problem = f"is none of the classes {', '.join(classes.names)}.{hint}"
        raise rows.table.error(row, rows.label, f"{rows.table.text(rows.label)[row]!r} {problem}")
