"""Which checkpoint Megatron's `--load` finds."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.base.findings import Finding
from cfgx.checks.resuming.places import Place, find, own_checkpoint
from cfgx.translator.megatron.job import MegatronJob
from cfgx.translator.reading import Reading

_TRACKERS = ("latest_checkpointed_iteration.txt", "latest_train_state.pt")


def check_loading(reading: Reading) -> Iterator[Finding]:
    job = reading.as_job(MegatronJob)
    args = job.arguments
    if args.hidden is not None or job.deepspeed_config is not None or args.flag("--deepspeed"):
        return
    own = own_checkpoint(reading)
    load, start = (
        find(reading, args.value(flag), args.position(flag)) for flag in ("--load", "--pretrained-checkpoint")
    )
    if own and _is_tracked(root := own._replace(path=own.path.parent)):
        yield from _compare(reading, root, False)
    elif load and _is_tracked(load):
        yield from _compare(reading, load, bool(args.flag("--finetune")))
    elif start and _is_tracked(start):
        yield from _compare(reading, start, True)
    elif load and not args.flag("--ckpt-step"):
        yield from _untracked(reading, load)


def _is_tracked(place: Place) -> bool:
    return any((place.path / name).is_file() for name in _TRACKERS)


def _untracked(reading: Reading, place: Place) -> Iterator[Finding]:
    from cfgx.checks.resuming.resume import Resume

    resume, args = Resume(reading, place), reading.as_job(MegatronJob).arguments
    found = resume.format_of(place.path)
    if found is None:
        return
    hint = f"Name the directory that contains the iter_N directories and {_TRACKERS[0]}."
    hint = hint if found == "megatron" else resume.to_convert()
    if args.flag("--exit-on-missing-checkpoint"):
        yield resume.refused(f"it has no {_TRACKERS[0]}", hint, is_sure=False)
    else:
        yield resume.loses(
            f"it has no {_TRACKERS[0]}, so Megatron starts from newly initialized weights", hint
        )


def _compare(reading: Reading, place: Place, is_finetune: bool) -> Iterator[Finding]:
    from cfgx.checks.rules.megatron._resume import MegatronResume

    return MegatronResume(reading, place).compare(is_finetune)
