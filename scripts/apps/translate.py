"""Translates a few sentences with t5-small, by greedy decoding."""

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file("tokenizer.json")
encoder, decoder = (onnxruntime.InferenceSession(f"{part}_model.onnx") for part in ("encoder", "decoder"))
for sentence in ("The house is wonderful.", "We ship on Monday.", "Where is the station?"):
    ids = np.array([tokenizer.encode(f"translate English to German: {sentence}").ids])
    [states] = encoder.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})
    feed, tokens = {"encoder_hidden_states": states, "encoder_attention_mask": np.ones_like(ids)}, [0]
    while tokens[-1] != 1 and len(tokens) < 24:
        [logits] = decoder.run(["logits"], {**feed, "input_ids": np.array([tokens])})
        tokens.append(int(logits[0, -1].argmax()))
    print(tokenizer.decode(tokens))
