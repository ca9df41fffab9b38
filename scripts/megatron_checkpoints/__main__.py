"""python -m scripts.megatron_checkpoints FOLDER [CASE...]. Runs in FOLDER are not trained again."""

import shutil
import sys
import traceback
from contextlib import closing
from pathlib import Path

from .cases import CASES
from .proving import Ranks, prove


def main(folder, names):
    failures = 0
    with closing(Ranks(folder)) as server:
        for name in names:
            own = folder / name.replace(" ", "-")
            shutil.rmtree(own / "target", ignore_errors=True)
            try:
                forms, gap = prove(server, own, CASES[name])
                print(f"{name}: read {', '.join(forms)}; loss gap {gap:.1e}", flush=True)
            except Exception:
                failures += 1
                print(f"{name}: FAILED\n{traceback.format_exc(limit=-2)}", flush=True)
    return bool(failures)


sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:] or list(CASES)))
