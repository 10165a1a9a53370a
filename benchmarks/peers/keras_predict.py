"""pandas and `model.predict`, for a run on 32 columns of numbers: `keras_predict.py predict|evaluate`."""

import sys

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

if __name__ == "__main__":
    table = pd.read_csv("new.csv", engine="pyarrow")
    y, model = table.pop("y").to_numpy(), keras.models.load_model("run/model.keras", compile=False)
    found = model.predict((table.to_numpy("float32") - 0.1) * 0.9, batch_size=8192, verbose=0)
    if sys.argv[1] == "predict":
        columns = {"id": np.arange(len(y)), "prediction": found.argmax(axis=1)}
        pyarrow.csv.write_csv(pa.table(columns | {f"p_{n}": p for n, p in enumerate(found.T)}), "peer.csv")
    else:
        print(-np.log(found[np.arange(len(y)), y]).mean(), pd.crosstab(y, found.argmax(axis=1)))
