"""Draws a few lines of text, and prints what RapidOCR reads. Its argument may name another recogniser."""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr_onnxruntime import RapidOCR

engine = RapidOCR(**({"rec_model_path": sys.argv[1]} if sys.argv[1:] else {}))
for text in ("Invoice 20417", "Total due: 38.50", "Thank you for your order"):
    page = Image.new("RGB", (640, 160), "white")
    ImageDraw.Draw(page).text((30, 50), text, "black", ImageFont.load_default(40))
    lines, seconds = engine(np.asarray(page))
    print([line[1] for line in lines], f"in {sum(seconds):.2f} s")
