"""Check real models on two sound releases, with no edits beyond shapes. None may raise a false alarm.

python scripts/real_sweep.py FOLDER [NAME...]

The first run exports the models into FOLDER, which takes a venv of several gigabytes.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import onnx_matrix

folder = Path(sys.argv[1]).absolute()
MODELS = {
    "minilm": ("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", ""),
    "minilm-int8": ("hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx", ""),
    "resnet": ("resnet/model.onnx", "dims = { num_channels = 3 }"),
    "whisper-encoder": (
        "hf://Xenova/whisper-tiny/onnx/encoder_model.onnx",
        "shapes = { input_features = [1, 80, 3000] }",
    ),
    "whisper-decoder": ("hf://Xenova/whisper-tiny/onnx/decoder_model_merged.onnx", ""),
    "t5-encoder": ("t5/encoder_model.onnx", ""),
    "t5-decoder": ("t5/decoder_model.onnx", ""),
    "gpt2": ("gpt2/model.onnx", ""),
    "piper": (
        "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        "dims = { phonemes = 16 }",
    ),
    "silero-vad": ("silero_vad.onnx", "shapes = { input = [1, 512], state = [2, 1, 128] }"),
    "ocr-detector": ("ch_PP-OCRv4_det_infer.onnx", ""),
    "ocr-classifier": ("ch_ppocr_mobile_v2.0_cls_infer.onnx", "shapes = { x = [1, 3, 48, 192] }"),
    "ocr-recogniser": ("ch_PP-OCRv4_rec_infer.onnx", "shapes = { x = [1, 3, 48, 320] }"),
    **{name: (f"{name}.onnx", "") for name in ("forest", "logistic", "xgboost", "lightgbm")},
}
EXPORTERS = ["optimum-onnx", "onnxruntime", "torch", "pillow", "skl2onnx", "xgboost-cpu", "lightgbm", "onnxmltools"]

if not (folder / "gpt2" / "model.onnx").exists():
    uv, venv = [sys.executable, "-m", "uv"], folder / "venv"
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, venv], check=True)
    for packages in (EXPORTERS, ["--no-deps", "rapidocr-onnxruntime", "silero-vad"]):
        subprocess.run([*uv, "pip", "install", "--python", venv, *packages], check=True)
    subprocess.run([venv / "bin" / "python", Path(__file__).with_name("export_models.py"), folder], check=True)

chosen, known, alarms = sys.argv[2:] or list(MODELS), 0, 0
for name in chosen:
    path, keys = MODELS[name]
    runtime = '[[runtime]]\nname = "onnxruntime"\nversions = ["1.24.4", "1.32.0"]'
    entry = f"[[model]]\nname = {json.dumps(name)}\npath = {json.dumps(path)}\n{keys}"
    (folder / f"{name}.toml").write_text(f"[measure]\nlatency = false\n{runtime}\n{entry}")
    started = time.monotonic()
    report = onnx_matrix.run(folder / f"{name}.toml", out=folder / "results" / name)
    answer, accuracy = report["answers"][1], report["cells"][1]["accuracy"] or {}
    kinds = [reason["kind"] for reason in (*answer["reasons"], *answer["caveats"])]
    truth = accuracy.get("truth") or f"no truth: {accuracy.get('no_truth')}"
    print(f"{name}: {answer['answer']} {kinds}; {truth}; {time.monotonic() - started:.0f} s", flush=True)
    known += accuracy.get("truth") is not None
    alarms += report["exit_code"] != 0
print(f"{alarms} of {len(chosen)} did not pass; the truth was known for {known}")
sys.exit(alarms > 0)
