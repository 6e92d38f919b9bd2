"""Runs under a Python that has transformers: reads input tokens, and writes what it makes of them.

Usage: run_transformers.py INPUTS.json OUTPUTS.json
"""

import json
import sys
from pathlib import Path

import torch
import transformers

LIMIT = 12
STRIDE = 4001

model = transformers.T5ForConditionalGeneration.from_pretrained("google/flan-t5-small").eval()
results = []
with torch.inference_mode():
    for row in json.loads(Path(sys.argv[1]).read_text()):
        inputs = torch.tensor([row])
        outputs = model.generate(inputs, max_new_tokens=LIMIT)[:, 1:].contiguous()
        logits = model(inputs, labels=outputs).logits[0, :, :32100:STRIDE].tolist()
        rounded = [[round(logit, 5) for logit in position] for position in logits]
        results.append({"inputs": row, "outputs": outputs[0].tolist(), "logits": rounded})
Path(sys.argv[2]).write_text(json.dumps(results, separators=(",", ":")) + "\n")
