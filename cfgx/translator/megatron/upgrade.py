"""The user's own flags in the installed release's spelling, for the smoke run. The Plan has no part in it."""

from __future__ import annotations

from cfgx.base.values import Unknown, first_unknown
from cfgx.frameworks import megatron
from cfgx.schemas.plan import samples_before
from cfgx.translator.megatron import ramp as ramps
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.flags import MegatronFlag
from cfgx.translator.megatron.read_batch import BATCH_SCHEDULE, GLOBAL, RAMPUP
from cfgx.translator.megatron.read_layout import PIPELINE, STRATEGY, TENSOR
from cfgx.translator.megatron.read_training import ALL_SCALE_FLAGS, FSDP_GRADIENTS
from cfgx.translator.megatron.release import LATEST, works_in
from cfgx.translator.megatron.spellings import current_choice, current_flag

_TOKEN_FLAGS = ("--train-tokens", "--lr-warmup-tokens", "--lr-decay-tokens")
_REWRITTEN = (
    "--checkpoint-activations",
    "--deepspeed",
    "--yaml-cfg",
    "--fp8-hybrid",
    "--fp8-e4m3",
    *_TOKEN_FLAGS,
)
_RECOMPUTE_DETAILS = ("--recompute-method", "--recompute-num-layers", "--distribute-saved-activations")


class Upgrade:
    """Respells a job's flags for the installed release, and notes what that changes or loses.

    `unknown` names what the flags cannot say, so that it must not be compared: optimizer, schedule.
    """

    def __init__(
        self, args: MegatronArguments, world: int | None, engine_flags: dict[str, list[str]] | None
    ) -> None:
        self.args = args
        self.flags: dict[str, list[str]] = {}
        self.upgrades: list[str] = []
        self.gaps: list[str] = []
        self.unknown: list[str] = []
        self._respell()
        self._upgrade_recompute()
        self._upgrade_features()
        self._upgrade_ramp()
        if megatron.LOWERS_DEGREES.holds_in(args.release) and world:
            self._lower_degrees(world)
        if megatron.HAS_FIRST_SCHEDULER.holds_in(args.release):
            self._upgrade_first_release()
        if engine_flags is not None:
            self._upgrade_engine(engine_flags)
        if args.stated(*_TOKEN_FLAGS):
            self._upgrade_tokens()

    def argv(self) -> list[str]:
        return [word for name, words in self.flags.items() for word in (name, *words)]

    def _respell(self) -> None:
        dropped, lost, unread = [], [], []
        for flag in self.args.flags:
            current, texts = current_flag(flag.spelling, self.args.release), flag.texts
            if flag.spelling in _REWRITTEN:
                continue
            if current is not None and texts is not None:
                choices = [current_choice(current[1], text) for text in texts]
                if None not in choices:
                    self.flags[current[0]] = [choice for choice in choices if choice is not None]
                    if current[0] != flag.name:
                        self.upgrades.append(f"{flag.name} became {current[0]}")
                    continue
            if not self._trains(flag):
                dropped += [flag.name] if current is None else []
            elif texts is None:
                unread += [] if _is_stood_in(flag) else [flag.name]
            else:
                lost.append(flag.name)
        if dropped:
            self.upgrades.append(
                f"left out, as {LATEST} lacks them and they do not affect training: {', '.join(dropped)}"
            )
        if lost:
            self.gaps.append(f"left out, as {LATEST} lacks them: {', '.join(lost)}")
        if unread:
            self.gaps.append(f"left out, as their values are not known: {', '.join(unread)}")

    def _trains(self, flag: MegatronFlag) -> bool:
        """Whether the run changes without this flag. The miniature brings its own data."""
        if self.args.draft.settings[flag.name].role == "inert":
            return False
        if flag.key is None:
            return True
        if flag.key.topic in ("optimizer", "schedule") and flag.key.affects == "training":
            self.unknown += [flag.key.topic] if flag.spelling != "--clip-grad" else []
        return flag.key.affects == "training" and flag.key.topic not in ("data", "checkpoint")

    def _drop(self, *names: str) -> None:
        for name in names:
            self.flags.pop(name, None)

    def _upgrade_recompute(self) -> None:
        args, flags = self.args, self.flags
        old = args.stated("--checkpoint-activations", "--activations-checkpoint-method")
        if any(not isinstance(setting.value, Unknown) for setting in old):
            self._drop("--recompute-activations")
            flags["--recompute-granularity"] = ["full"]
            flags.setdefault("--recompute-method", ["uniform"])
            self.upgrades.append(f"{old[0].name} became full activation recomputation")
        elif megatron.VALIDATES_RECOMPUTE_DETAILS.holds_in(args.release):
            return
        if flags.get("--recompute-granularity") == ["full"] and "--recompute-activations" not in flags:
            flags.setdefault("--recompute-num-layers", ["1"])
        else:
            self._drop(*_RECOMPUTE_DETAILS)
        if flags.get(TENSOR[0], ["1"]) == ["1"]:
            self._drop("--distribute-saved-activations")

    def _upgrade_features(self) -> None:
        args, flags = self.args, self.flags
        if args.flag("--num-key-value-heads") and "--num-query-groups" in flags:
            flags["--group-query-attention"] = []
        if args.is_mds and "--num-experts" in flags:
            flags["--num-experts"] = [max(flags["--num-experts"], key=int)]
        if args.is_mds and flags.get("--num-experts", ["1"]) == ["1"]:
            self._drop("--num-experts", "--expert-model-parallel-size", "--moe-router-topk")
        if "--use-megatron-fsdp" in flags and not megatron.FSDP_SHARDS_BY_DEFAULT.holds_in(args.release):
            flags.setdefault(STRATEGY, ["no_shard"])
            flags["--ckpt-format"] = ["fsdp_dtensor"]
        in_fp32 = "--bf16" in flags and "--grad-reduce-in-bf16" not in flags
        if "--use-megatron-fsdp" in flags and in_fp32 and args.release != LATEST:
            flags.setdefault(FSDP_GRADIENTS, ["fp32"])
        for name in ("hybrid", "e4m3"):
            if args.value(f"--fp8-{name}") is True:
                flags["--fp8-format"] = [name]
        if (
            not megatron.HAS_POSITION_EMBEDDING_TYPE.holds_in(args.release)
            and "--no-position-embedding" in flags
        ):
            self._drop("--no-position-embedding")
            flags.setdefault("--position-embedding-type", ["none"])

    def _upgrade_ramp(self) -> None:
        args, flag = self.args, self.args.flag(RAMPUP)
        if flag is None or args.flag(BATCH_SCHEDULE) or not works_in(flag, args.release):
            return
        sequence = args.need(args.first("--seq-length", "--encoder-seq-length"))
        inputs = (flag.value, args.need(GLOBAL), sequence, args.need("--train-samples"))
        try:
            thresholds = ramps.linear_thresholds(*inputs[:2]) if first_unknown(inputs) is None else []
        except (ValueError, ArithmeticError):
            thresholds = []
        if not thresholds:
            self.gaps.append(f"{LATEST} ignores {RAMPUP}, and it could not be rewritten")
            self.unknown.append("schedule")
            return
        rampup, _, length, samples = inputs
        self._drop(RAMPUP, GLOBAL)
        self.flags[BATCH_SCHEDULE] = [
            " ".join(f"{at * length}:{size}" for at, size in dict(thresholds).items())
        ]
        # The old count of iterations rounds down and today's rounds up.
        ramp = ramps.to_steps(thresholds)
        steps = ramps.rampup_iterations(
            ramp, rampup[2], samples, stops_early=megatron.RAMPUP_ENDS_WITH_RUN.holds_in(args.release)
        )
        self.flags.setdefault("--lr-decay-samples", [str(samples)])
        self.flags["--train-samples"] = [str(samples_before(ramp, steps))]
        self.upgrades.append(f"{RAMPUP} became {BATCH_SCHEDULE}")

    def _lower_degrees(self, room: int) -> None:
        for name in (TENSOR[0], PIPELINE):
            degree = max(1, int(self.flags.get(name, ["1"])[0]))
            if degree > room > 0:
                self.flags[name] = [str(room)]
                self.upgrades.append(f"{name} was lowered to {room}, as the job's release does itself")
            room //= min(degree, max(room, 1))

    def _upgrade_first_release(self) -> None:
        self.flags.setdefault("--lr-warmup-fraction", ["0.01"])
        if self.args.value("--lr-decay-style") != "constant":
            self.gaps.append(f"the learning rate decays by another formula in {LATEST} than before 2.0")
            self.unknown.append("schedule")

    def _upgrade_engine(self, engine_flags: dict[str, list[str]]) -> None:
        self._drop("--clip-grad", "--use-distributed-optimizer", *ALL_SCALE_FLAGS)
        if engine_flags.keys() & {"--fp16", "--bf16"}:
            self._drop("--fp16", "--bf16")
        self.flags |= engine_flags
        self.gaps.append(
            "the job was written for DeepSpeed's engine; Megatron's own engine was used instead, without ZeRO"
        )
        if engine_flags:
            self.upgrades.append("the DeepSpeed config's clipping, precision and loss scale became flags")

    def _upgrade_tokens(self) -> None:
        args = self.args
        if args.stated(*_TOKEN_FLAGS[1:]):
            self.gaps.append(f"{LATEST} has no learning-rate schedule that counts tokens")
            self.unknown.append("schedule")
        if not args.flag("--train-tokens"):
            return
        unit = "samples" if "--train-samples" in self.flags else "iters"
        sizes = [args.need(name) for name in ("--train-tokens", "--seq-length", GLOBAL)]
        stated = self.flags.get(f"--train-{unit}")
        if first_unknown(sizes) is not None or min(sizes) < 1 or not stated:
            self.gaps.append("--train-tokens could not be rewritten")
            return
        tokens, length, batch = sizes
        steps = -(-tokens // (length * batch))
        samples = -(-tokens // length) if args.flag(RAMPUP) else steps * batch
        limit = steps if unit == "iters" else samples
        self.flags.setdefault(f"--lr-decay-{unit}", stated)
        self.flags[f"--train-{unit}"] = [str(min(int(stated[0]), limit))]
        self.upgrades.append(f"--train-tokens became --train-{unit}")


def _is_stood_in(flag: MegatronFlag) -> bool:
    """The smoke run has a model and a length of its own, and says so where the job states none."""
    return flag.key is not None and (flag.key.topic in ("model", "length") or "dropout" in flag.spelling)
