"""Split scikit-learn's wine data between two members, beside this script or in the folder given.

The data is UCI's Wine, by S. Aeberhard and M. Forina.
"""

import sys
from pathlib import Path

from sklearn.datasets import load_wine

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
wines = load_wine(as_frame=True).frame.rename_axis("id").rename(columns={"target": "cultivar"})

at_winery = ["cultivar", "alcohol", "ash", "magnesium"]
wines[at_winery].to_csv(folder / "winery.csv")
wines.drop(columns=at_winery).to_csv(folder / "lab.csv")
