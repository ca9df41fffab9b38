"""Whether `--load` resumes the job's own run, or starts it from another's checkpoint."""

from __future__ import annotations

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.job.job import Job
from cfgx.syntax.shell import Word
from cfgx.syntax.shell.results import locate
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.pytorch.read_train import Constants
from cfgx.translator.resuming import OWN_RUN, is_same_folder
from cfgx.translator.starting_weights import mark_start

_TRACKERS = ("latest_checkpointed_iteration.txt", "latest_train_state.pt", "latest")
_NEED_A_CHECKPOINT = ("--exit-on-missing-checkpoint", "--use-checkpoint-args", "--ckpt-step")


def read_loading(job: Job, args: MegatronArguments, written: Source | None, folder: str) -> None:
    """`written` is the program, which cfgx may have written. `folder` is where the job is started."""
    load, save = args.flag("--load"), args.flag("--save")
    if args.hidden is not None or load is None or not load.words or args.flag("--finetune"):
        return
    place, setting = load.words[0], args.setting("--load")
    if not place.shown:
        return
    is_own = is_same_folder(place.shown, save.words[0].shown if save and save.words else None)
    is_own = is_own or (written is not None and _is_the_sources_own(args, written, place))
    tracker = _tracker(job, place, folder)
    step = _saved_step(job, tracker)
    is_fresh = step in (None, 0, 1)  # converters save as step 1
    if is_own and not any(map(args.flag, _NEED_A_CHECKPOINT)):
        setting.loads = "saved" if tracker else "own"
    elif is_fresh and args.flag("--no-load-optim") and not args.flag("--pretrained-checkpoint"):
        mark_start(args.draft, setting)
        setting.loads = None if step == 0 else "weights"
    else:
        setting.loads = "run"


def _is_the_sources_own(args: MegatronArguments, written: Source, place: Word) -> bool:
    """A written job saves into OUTPUT_DIR, and keeps the `--load` by which its source resumed itself."""
    if OWN_RUN not in written.text:
        return False
    folders = Constants(args.draft, written).value("SOURCE_FOLDERS")
    theirs = [str(each) for each in folders] if isinstance(folders, list) else []
    if isinstance(place.value, str):
        return any(is_same_folder(place.shown, each) for each in theirs)
    return any("$" in each for each in theirs)  # launch.sh may give a variable another name


def _tracker(job: Job, place: Word, folder: str) -> str | None:
    if not isinstance(place.value, str):
        return None
    names = (Word((f"{place.value}/{name}",), place.position) for name in _TRACKERS)
    return next(filter(None, (locate(job.files, job.source.path, name, folder) for name in names)), None)


def _saved_step(job: Job, tracker: str | None) -> int | None:
    try:
        source = job.files.replaced({}).read(tracker) if tracker else None  # it is no part of the job
    except CfgxError:
        return None
    text = source.text.strip().removeprefix("global_step") if source else ""
    if text == "release":
        return 0
    return int(text) if text.isdecimal() else None
