"""Reads a table or view of a SQL database. No message shows its URL, which may hold a password."""

from pathlib import Path
from typing import Any

import pandas as pd
import sqlalchemy
from sqlalchemy.exc import DBAPIError, NoSuchModuleError, SQLAlchemyError

from fedguild.errors import InputError


class SqlTable:
    """`name` is TABLE or SCHEMA.TABLE. It goes into the query as a quoted name, never as SQL."""

    def __init__(self, url: str, name: str, owner: str) -> None:
        self.origin = f"the table {name} of {owner}'s database"
        schema, _, table = name.rpartition(".")
        source = sqlalchemy.table(table, schema=schema or None)
        self._query: sqlalchemy.Select[Any] = sqlalchemy.select(
            sqlalchemy.literal_column("*")
        ).select_from(source)
        unusable = f"the URL of {owner}'s database cannot be used"
        refusal = InputError(
            f"{unusable}: write it as DIALECT://USER:PASSWORD@HOST/NAME, with %40 for an @ in the "
            "password, or as sqlite:///FILE"
        )
        # With a second @, a piece of the password would be taken for the host.
        if url.count("@") > 1:
            raise refusal
        try:
            self._url = sqlalchemy.make_url(url)
        except (SQLAlchemyError, ValueError):
            raise refusal from None
        try:
            self._engine = sqlalchemy.create_engine(self._url, poolclass=sqlalchemy.NullPool)
        except ImportError as error:
            raise InputError(f"{self.origin} needs a driver: install {error.name}") from None
        except NoSuchModuleError:
            advice = "begin it with a dialect such as postgresql+psycopg, mysql+pymysql or sqlite"
            raise InputError(f"{unusable}: {advice}") from None
        except (SQLAlchemyError, ValueError, TypeError):
            raise refusal from None

    def fetch(self) -> pd.DataFrame:
        url = self._url
        is_file = url.get_backend_name() == "sqlite" and "uri" not in url.query
        if is_file and not Path(url.database or "").is_file():  # SQLite would create it
            raise InputError(f"cannot read {self.origin}: its file does not exist")
        try:
            with self._engine.connect() as connection:
                rows = connection.execute(self._query)
                frame = pd.DataFrame(rows.fetchall(), columns=list(rows.keys()), dtype=object)
        except (SQLAlchemyError, OSError, ValueError, TypeError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise InputError(f"cannot read {self.origin}: {self._censored(str(cause))}") from None
        # An index that is named like a column is left out. Without a name it would pass for ids.
        return frame.rename_axis(next(iter(frame.columns), None))

    def _censored(self, text: str) -> str:
        """Drivers also take passwords among the URL's parameters."""
        parameters = (value for values in self._url.normalized_query.values() for value in values)
        for secret in sorted(filter(None, (self._url.password, *parameters)), key=len)[::-1]:
            text = text.replace(secret, "***")
        return text
