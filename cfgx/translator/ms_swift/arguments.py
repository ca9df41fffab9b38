"""ms-swift's arguments: their names in each release, and the precision and learning rate that follow."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown
from cfgx.job.pins import find_pin
from cfgx.translator.arithmetic import compute
from cfgx.translator.front_end import FrontEnd
from cfgx.translator.ms_swift.roles import ROLES

if TYPE_CHECKING:
    from cfgx.translator.reading import Setting

_FORMER_NAMES = {"train_type": "tuner_type"}
# Switches whose default is None, so that the table does not show their type.
_OPEN_SWITCHES = ("bf16", "fp16", "lazy_tokenize", "use_chat_template", "calculate_per_token_loss")
_TRUTH = dict.fromkeys(("yes", "t", "y", "1"), True) | dict.fromkeys(("no", "f", "n", "0"), False)
_FIRST_WITH_THESE_DEFAULTS = "3.2.2"
# Its templates read these to prepare images, video and audio.
_MEDIA_VARIABLES = (
    r"\w*(?:PIXELS|FRAMES|FPS|TOKEN_NUM|SLICE_NUMS)\w*|(?:VIDEO_)?MAX_NUM|(?:SIZE|IMAGE|FRAME)_FACTOR|MAX_RATIO"
    r"|(?:INPUT|IMG|IMAGE|BASE)_SIZE|HD_NUM|NUM_CROPS|CROP_MODE|MAX_PARTITION|VIDEO_SEGMENTS|SAMPLING_RATE"
    r"|USE_AUDIO_IN_VIDEO|QWENVL_BBOX_FORMAT"
)
_LOSS_VARIABLES = r"INFONCE_\w+|(?:LISTWISE|GENERATIVE)_RERANKER_\w+"
_Places = Mapping[str, tuple[str, Position | None]]
_FULL_LR, _ADAPTER_LR = 1e-5, 1e-4


class MsSwift(FrontEnd):
    """What `swift` and `megatron` have in common. Call `identify` before any argument is stated."""

    title = "ms-swift"
    roles = ROLES
    hidden: Unknown | None = None
    is_open = False
    """Whether a word that is not known may hold further arguments."""
    former_release = ""
    """The release that the job is read as, where it has an argument that today's lacks."""
    _command = "sft"

    @property
    def command(self) -> str:
        return self._command

    def identify(self, stated: Iterable[tuple[str, Position | None]]) -> None:
        """Choose the subcommand and the release, from the launch and from the arguments' spellings."""
        places = {plain_name(spelling): (spelling, position) for spelling, position in stated}
        self._command = self._subcommand(places)
        self._state_environment()
        pin = find_pin(self.job.files, self.job.folder, "ms-swift")
        release, position, reason = (*pin, "as it is pinned") if pin else self._release_of_spellings(places)
        if not release:
            return
        self.draft.report("info", "release", f"read as ms-swift {release}, {reason}", position)
        for each, arguments in self.table.former.items():
            if _order(each) >= _order(release):
                self.defaults, self.former_release = self.defaults | arguments, release
        if _order(release) < _order(_FIRST_WITH_THESE_DEFAULTS):
            self.hidden = Unknown(f"the defaults of ms-swift {release} are not known", position)

    def _release_of_spellings(self, places: _Places) -> tuple[str, Position | None, str]:
        """The newest release that has all of the job's arguments; empty where that is today's."""
        of_2 = [name for name in ("sft_type", "model_id_or_path", "model_type") if name in places]
        if of_2 and places.keys().isdisjoint(("model", "mcore_model", "load")):
            spelling, position = places[of_2[0]]
            return "2.6", position, f"since it has {spelling} and no --model"
        for release, names in reversed(self.table.former.items()):
            for name, (spelling, position) in places.items():
                if name in names and name not in self.defaults:
                    return release, position, f"the last release that has {spelling}"
        return "", None, ""

    def _subcommand(self, names: Collection[str]) -> str:
        if self.launch is not None:
            script = self.job.script(self.launch)
            found = re.search(
                r"(?:^|cli[/.](?:_megatron[/.])?)(sft|pt|rlhf)(?:\.py)?$", self.launch.script.shown
            )
            if found := found or re.search(r"(sft|pretrain|rlhf)_main\(", script.text if script else ""):
                return found[1].replace("pretrain", "pt")
        if "rlhf_type" in names:
            return "rlhf"
        message = "the job does not name its subcommand, and is read as ms-swift's sft"
        self.draft.assume(message, self._start, "Give the launch script.", about=("objective.kind",))
        return "sft"

    def resolve(self, spelling: str, value: Any) -> tuple[str, Any]:
        """The argument that its parser takes a spelling for, which may be negated or cut short."""
        name = plain_name(spelling)
        if name not in self.defaults and name not in (known := set(self.known_names())):
            longer = [each for each in known if each.startswith(name)]
            if name.startswith("no_") and self.defaults.get(name[3:]) is True:
                name, value = name[3:], value if isinstance(value, Unknown) else False
            elif len(longer) == 1:
                name = longer[0]
        if name in _OPEN_SWITCHES:
            value = _TRUTH.get(str(value).lower(), value)
        return _FORMER_NAMES.get(name, name), value

    def default(self, name: str) -> Any:
        return self.defaults.get(name) if self.hidden is None else self.hidden

    def variable(self, name: str) -> str | Unknown | None:
        """The `ENV` of a file of arguments fills the variables that are not set."""
        found, stated = super().variable(name), self.draft.settings.get(f"ENV.{name}")
        return str(stated.value) if found is None and stated else found

    def state_variables(self, variables: Any, position: Position | None) -> None:
        for name, value in variables.items() if isinstance(variables, dict) else ():
            self._state_variable(str(name), value, position)

    def _state_environment(self) -> None:
        """The launch's variables that change training. They win over the file's `ENV`."""
        for name, word in self.launch.environment.items() if self.launch else ():
            if re.fullmatch(f"{_MEDIA_VARIABLES}|{_LOSS_VARIABLES}", name):
                self._state_variable(name, self.variable(name), word.position)

    def _state_variable(self, name: str, value: Any, position: Position | None) -> None:
        setting = self.draft.state(f"ENV.{name}", value, position)
        if re.fullmatch(_MEDIA_VARIABLES, name):
            self.draft.mark(setting, "data", topic="data")
        elif re.fullmatch(_LOSS_VARIABLES, name):
            self.draft.mark(setting, "training", "an option of a loss that is not carried over", topic="loss")
        else:
            self.draft.mark(setting, "outside", topic="the environment")

    def report_unknown(self, name: str, setting: Setting) -> None:
        if self.hidden is None:  # the table lacks the arguments of the oldest releases
            super().report_unknown(name, setting)

    def mark_negatives(self) -> None:
        """InfoNCE compares each sample with the micro-batches of all ranks, and not with the whole step."""
        switch = str(self.variable("INFONCE_USE_BATCH")).lower()
        if self.value("loss_type") != "infonce" or _TRUTH.get(switch, switch != "false") is False:
            return
        plan = self.draft.plan
        if plan.batch.micro and plan.parallel.data:
            note = "the micro-batches of all ranks give the negatives, whatever the gradient accumulation"
            samples = self.draft.default("InfoNCE's batch", plan.batch.micro * plan.parallel.data)
            self.draft.mark(samples, "training", note, topic="loss")

    def stated(self, *names: str) -> list[Setting]:
        return [self.own[name] for name in names if name in self.own]

    def place(self, *names: str) -> Position | None:
        """Where the first stated one of these stands, or else the command."""
        return next((setting.position for setting in self.stated(*names)), self._start)

    @property
    def _start(self) -> Position:
        return self.launch.position if self.launch else Position(self.job.source.path)

    def tuner(self) -> Any:
        if self.value("load_args") is True:
            return Unknown("--load_args takes the tuner from a checkpoint", self.place("load_args"))
        return self.value("tuner_type")

    def learning_rate(self) -> Any:
        """Its default."""
        return compute(lambda tuner: _FULL_LR if tuner == "full" else _ADAPTER_LR, self.tuner())

    def model_dtype(self) -> Any:
        """The dtype in which the model is loaded."""
        dtype = self.value("torch_dtype")
        if dtype is None:
            found = re.search(r'"(?:torch_)?dtype"\s*:\s*"(\w+)"', self._model_config())
            dtype = found and found[1]
        if isinstance(dtype, Unknown) or dtype in ("bfloat16", "float16", "float32"):
            return dtype
        reason = "without a valid --torch_dtype, ms-swift takes the precision from the model's config.json"
        return Unknown(reason, self.place("torch_dtype", "model"), ("precision.dtype",))

    def precision_default(self, switch: str) -> Any:
        """That of `bf16` or `fp16`. A float32 model is trained in fp16 too."""
        return compute(lambda dtype: (dtype == "bfloat16") == (switch == "bf16"), self.model_dtype())

    def credit_dtype(self) -> None:
        """Once the precision is put, name --torch_dtype as its origin where no switch decides it."""
        if "torch_dtype" in self.own and self.stated("bf16", "fp16"):
            self.draft.link("precision.dtype", self.use("torch_dtype"))
        elif "torch_dtype" in self.own:
            self.draft.put("precision.dtype", self.draft.get("precision.dtype"), self.use("torch_dtype"))

    def model_may_be(self, kind: str) -> Any:
        """False, or an Unknown where the model's name is that of a registered one of this kind."""
        name = self.value("model")
        if isinstance(name, str):
            parts = name.lower().replace("--", "/").split("/")
            if any(part.startswith(tuple(self.table.models[kind])) for part in parts):
                reason = f"cannot determine what ms-swift trains of {name} without its config.json"
                return Unknown(reason, self.place("model"))
        return False

    def is_multimodal(self) -> Any:
        if config := self._model_config():
            return bool(re.search(r'"(?:vision|audio|visual|thinker)(?:_config)?"', config))
        by_name = self.model_may_be("multimodal")
        if not self.stated("freeze_vit", "freeze_aligner"):
            return by_name
        reason = "cannot determine whether the model has a vision tower"
        return by_name is not False or Unknown(reason, self.place("freeze_vit", "freeze_aligner"))

    def _model_config(self) -> str:
        config: Source | None = self.job.model
        return config.text if config else ""


def plain_name(spelling: str) -> str:
    return spelling.lstrip("-").replace("-", "_")


def _order(release: str) -> list[int]:
    return [int(part) for part in release.split(".")]
