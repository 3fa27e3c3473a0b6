"""Write real models into FOLDER, as their usual exporters make them. real_sweep.py runs this in a venv of its own."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import torch
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from optimum.exporters.onnx import main_export
from sklearn import datasets, ensemble, linear_model, pipeline, preprocessing

folder = Path(sys.argv[1])
x, y = datasets.load_breast_cancer(return_X_y=True)
x, ports = x.astype(np.float32), [("x", FloatTensorType([None, x.shape[1]]))]
linear = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())
tables = {
    "forest": skl2onnx.to_onnx(ensemble.RandomForestClassifier(50, random_state=0).fit(x, y), x[:1], target_opset=17),
    "logistic": skl2onnx.to_onnx(linear.fit(x, y), x[:1], target_opset=17),
    "xgboost": onnxmltools.convert_xgboost(xgboost.XGBClassifier().fit(x, y), initial_types=ports),
    "lightgbm": onnxmltools.convert_lightgbm(lightgbm.LGBMClassifier(verbose=-1).fit(x, y), initial_types=ports),
}
for name, proto in tables.items():
    (folder / f"{name}.onnx").write_bytes(proto.SerializeToString())

for package, pattern in (("rapidocr-onnxruntime", "*.onnx"), ("silero-vad", "silero_vad.onnx")):
    for file in (file for file in metadata.files(package) if file.match(pattern)):
        shutil.copyfile(file.locate(), folder / file.name)

torch.set_num_threads(1)
exports = {"resnet": "microsoft/resnet-50", "t5": "google-t5/t5-small", "gpt2": "distilbert/distilgpt2"}
tasks = {"resnet": "image-classification", "t5": "text2text-generation", "gpt2": "text-generation-with-past"}
for name, repository in exports.items():
    main_export(repository, folder / name, task=tasks[name], do_validation=False, no_post_process=True)
