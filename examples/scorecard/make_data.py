"""Split scikit-learn's breast cancer data between two members, beside this script or in a folder.

The data is UCI's Breast Cancer Wisconsin (Diagnostic), by Wolberg, Mangasarian, Street and Street.
"""

import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
cases = load_breast_cancer(as_frame=True).frame.rename_axis("id")
cases["diagnosis"] = cases["target"].map({0: "malignant", 1: "benign"})

cases.filter(regex="error$|diagnosis").to_csv(folder / "clinic.csv")
cases.filter(regex="^worst").to_csv(folder / "lab.csv")
