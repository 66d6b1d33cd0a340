"""Small tables and job files for boosted trees."""

import numpy as np
import pandas as pd
import tomli_w


def members_tables(rows=200, seed=0):
    """The label is XOR of the bank's and the shop's `age`. The telco has only noise."""
    generator = np.random.default_rng(seed)
    ids = [f"person-{number:04}" for number in range(rows)]
    bank, shop, noise = generator.normal(size=(3, rows))
    label = np.where((bank > 0) ^ (shop > 0), "late", "on time")
    return {
        "bank": pd.DataFrame({"id": ids, "age": bank, "y": label}),
        "shop": pd.DataFrame({"id": ids, "age": shop}).sample(frac=1, random_state=seed),
        "telco": pd.DataFrame({"id": ids, "calls": noise}),
    }


def write_tables(folder, tables):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return {name: folder / f"{name}.csv" for name in tables}


def write_job(folder, tables, **model):
    write_tables(folder, tables)
    members = [
        {"name": name, "data": f"{name}.csv", "id": "id"} | ({"label": "y"} if "y" in table else {})
        for name, table in tables.items()
    ]
    path = folder / "job.toml"
    path.write_text(tomli_w.dumps({"task": "boost", "members": members, "model": model}))
    return path
