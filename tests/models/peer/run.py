"""The peer of the task programs: the same command line, carried out by transformers.

    build/peers/bin/python tests/models/peer/run.py run_glue --model_name_or_path ... --do_eval

It knows only the flags that tests/models/task_runs.py and tests/bench/jobs/ use, and refuses any
other.
"""

import importlib
import sys

MODULES = {
    "run_glue": "labels",
    "run_ner": "labels",
    "run_swag": "labels",
    "run_qa": "answers",
    "run_clm": "language",
    "run_mlm": "language",
    "run_summarization": "sequences",
    "run_translation": "sequences",
    "run_image_classification": "images",
    "run_audio_classification": "speech",
    "run_speech_recognition_ctc": "speech",
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in MODULES:
        sys.exit(f"usage: run.py PROGRAM FLAGS..., with one of: {', '.join(MODULES)}")
    program = sys.argv.pop(1)
    getattr(importlib.import_module(MODULES[program]), program)()
