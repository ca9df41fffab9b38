"""`python -m cfgx.checkpoints REQUEST.json RESULT.json` converts one checkpoint. See `messages`."""

import json
import os
import sys
from pathlib import Path

from cfgx.base.findings import CfgxError

from .converting import convert
from .messages import Request


def main(request: str, result: str) -> int:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the conversion has threads of its own
    try:
        answer, status = convert(Request.from_json(json.loads(Path(request).read_bytes()))).to_json(), 0
    except CfgxError as error:
        answer, status = error.to_json(), 2
    except KeyboardInterrupt:
        return 130
    Path(result).write_text(json.dumps(answer, indent=2) + "\n")
    return status


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
