"""Split scikit-learn's breast cancer table by columns, beside this script or in the folder given.

The clinic has the diagnosis and a few weak measurements. The laboratory has the others, for most
of the same people. The last 69 people go into the new_*.csv files, for prediction. The data is
UCI's Breast Cancer Wisconsin (Diagnostic), by Wolberg, Mangasarian, Street and Street.
"""

import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
cancer = load_breast_cancer(as_frame=True)
people = cancer.data.rename_axis("id")
clinic = people.filter(regex="texture|symmetry")
lab = people.drop(columns=clinic.columns)

clinic.assign(diagnosis=cancer.target_names[cancer.target])[:500].to_csv(folder / "clinic.csv")
lab[20:500].sample(frac=1, random_state=0).to_csv(folder / "lab.csv")
clinic[500:].to_csv(folder / "new_clinic.csv")
lab[500:].to_csv(folder / "new_lab.csv")
