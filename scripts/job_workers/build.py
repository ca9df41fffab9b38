"""build.py JOB FUNCTION: this rank's peak bytes above its imports, from `setup` to the call of FUNCTION."""

import os
import pkgutil
import resource
import sys
from pathlib import Path

job, function = Path(sys.argv[1]), sys.argv[2]
sys.path.insert(0, str(job))

import train_setup  # noqa: E402
import transformers.models.llama.modeling_llama  # noqa: E402, F401


class Built(BaseException):
    """The model is in place. What follows is the optimizer's state."""


def stop(*_, **__):
    raise Built


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


owner, _, name = function.rpartition(".")
setattr(pkgutil.resolve_name(owner), name, stop)
train_setup.start()
after_imports = resident()
try:
    train_setup.setup(train_setup.build_model)
except Built:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    (job / f"result-{os.environ['RANK']}").write_text(str(peak - after_imports))
    train_setup.dist.barrier()
else:
    raise SystemExit(f"setup never called {function}")
