"""Split scikit-learn's digits among three members, beside this script or in the folder given.

Each member sees only some of the ten digits. The script also saves a small convolutional network.
The data is UCI's Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak.
"""

import sys
from pathlib import Path

from sklearn.datasets import load_digits

from fedguild.models.quiet_tensorflow import keras

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
digits = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
digits = digits.rename_axis("id").sample(frac=1, random_state=0)

digits[:150].to_csv(folder / "validation.csv")
digits[150:300].to_csv(folder / "new.csv")
rest = digits[300:]
member = (rest.digit + rest.index % 2) % 3
for number, name in enumerate(["north", "south", "west"]):
    rest[member == number].to_csv(folder / f"{name}.csv")

keras.utils.set_random_seed(0)
network = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(10),
    ]
)
network.save(folder / "network.keras")
