"""Split scikit-learn's diabetes data between three members, beside this script or in a folder.

The data is from Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression", 2004.
"""

import sys
from pathlib import Path

from sklearn.datasets import load_diabetes

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
patients = load_diabetes(as_frame=True, scaled=False).frame.rename_axis("id")
patients = patients.rename(columns={"target": "progression"})

patients[["age", "sex", "progression"]].to_csv(folder / "clinic.csv")
patients[["bmi", "bp"]].to_csv(folder / "gym.csv")
patients.filter(regex=r"^s\d").to_csv(folder / "lab.csv")
