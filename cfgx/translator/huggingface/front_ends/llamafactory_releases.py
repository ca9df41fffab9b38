"""Earlier releases of LLaMA-Factory, from the source at their tags: how to tell one, and what differs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.values import Position, Unknown
from cfgx.job.pins import find_pin

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.translator.huggingface.stated import StatedArgument

_LAST_WITH_TRAIN_BASH = "0.7.0"
# Each table lists the oldest release first. An entry is the last release for which it holds.
_REMOVED_AFTER = {
    "0.1.8": "max_source_length max_target_length",
    "0.2.0": "use_auth_token hf_auth_token",
    "0.2.2": "dpo_ref_model dpo_ref_model_checkpoint",
    "0.3.3": "system_prompt resume_lora_training neft_alpha checkpoint_dir",
    "0.5.3": "sft_packing lora_bf16_mode disable_version_checking",
    "0.6.0": "ppo_logger",
    "0.6.1": "cache_path",
    "0.7.0": "name_module_trainable num_layer_trainable badam_switch_block_every",
    "0.7.1": "dpo_beta dpo_loss dpo_ftx orpo_beta",
    "0.8.2": "split reserved_label_len",
    "0.8.3": "visual_inputs",
    "0.9.1": "image_dir train_mm_proj_only image_resolution video_resolution",
    "0.9.2": "new_special_tokens",
}
_DEFAULTS_UNTIL: dict[str, dict[str, Any]] = {
    "0.1.8": {"cutoff_len": Unknown("this release of LLaMA-Factory limits prompts and responses separately")},
    "0.4.0": {"lora_dropout": 0.1},
    "0.9.0": {"cutoff_len": 1024},
    "0.9.1": {"galore_scale": 0.25, "video_maxlen": 64},
}
# The newest Transformers that it accepts. Before 0.9.0 there is no bound, so that of its time is taken.
_TRAINER_UNTIL = {
    "0.3.3": "4.34.1",
    "0.7.1": "4.40.2",
    "0.8.3": "4.42.4",
    "0.9.0": "4.45.0",
    "0.9.1": "4.46.1",
    "0.9.2": "4.49.0",
    "0.9.3": "4.52.4",
}


class EarlierRelease(NamedTuple):
    release: str
    position: Position | None
    reason: str
    is_certain: bool = True
    """False where only an argument tells, which may have been left in a job that runs on a later release."""

    @property
    def trainer(self) -> str:
        return next(each for last, each in _TRAINER_UNTIL.items() if self._is_at_most(last))

    @property
    def defaults(self) -> dict[str, Any]:
        """Those that differ from today's."""
        found: dict[str, Any] = {}
        for last, names in _REMOVED_AFTER.items():
            if self.is_certain and self._is_at_most(last):
                found |= dict.fromkeys(names.split())
        for last, defaults in reversed(_DEFAULTS_UNTIL.items()):
            if self._is_at_most(last):
                found |= defaults
        return found

    def _is_at_most(self, last: str) -> bool:
        return _order(self.release) <= _order(last)


def earlier_release(
    job: Job, launch: Launch | None, stated: Iterable[StatedArgument]
) -> EarlierRelease | None:
    """The pinned release, or else the newest that can run the job; None where today's facts hold."""
    for distribution in ("llamafactory", "llmtuner"):
        if pin := find_pin(job.files, job.folder, distribution):
            is_earlier = _order(pin.release) <= max(map(_order, _TRAINER_UNTIL))
            return EarlierRelease(*pin, "as it is pinned") if is_earlier else None
    is_train_bash = launch is not None and launch.script.shown.endswith("train_bash.py")
    found = [
        EarlierRelease(last, each.position, f"the last release that has {each.spelling}", is_train_bash)
        for each in stated
        for last, names in _REMOVED_AFTER.items()
        if each.name in names.split()
    ]
    if launch is not None and is_train_bash:
        reason = "the last release that has train_bash.py"
        found.append(EarlierRelease(_LAST_WITH_TRAIN_BASH, launch.position, reason))
    return min(found, key=lambda each: _order(each.release), default=None)


def _order(release: str) -> list[int]:
    return [int(part) for part in release.split(".")]
