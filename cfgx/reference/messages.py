"""The codes that a command prints about its own work, as opposed to those of rules and notices.

A test holds this to the source: each code that it reports is here, and no other.
"""

from __future__ import annotations

MEANINGS = {
    "missing-facts": "The job leaves open something that the command needs and will not guess. Each "
    "`missing-input` beside it names one fact, and the option that gives it.",
    "missing-input": "One fact that the job leaves open, such as the number of ranks or a shell variable. "
    "Give it with `--world-size N` or `--set NAME=VALUE`.",
    "training-changed": "The target cannot do what this setting does in the source, so the two would train "
    "differently. The files are written, and the command exits with 1 until `--allow SETTING` accepts that.",
    "manual-step": "Something that cfgx does not move is left for you to carry over.",
    "not-compared": "The source runs code that cfgx does not follow, and that may change the model or the "
    "loss. The output does not run it, so a smoke run is `partial` at best.",
    "checkpoint-not-converted": "The source would go on from the step of a checkpoint, and the output starts "
    "at step 0. `--checkpoint` converts it.",
    "layout-fallback": "The target cannot split this model as the source does, so those ranks become "
    "data-parallel ranks. The training is the same, but each GPU may need more memory.",
    "no-train-script": "The target is a release of Transformers whose loss takes no `shift_labels`, so "
    "launch.sh starts a script of yours, and no train.py is written.",
    "memory-grows": "The written job has a layout that needs at least 1.3 times the source's GPU memory, and "
    "4 GB more, by the estimate of `cfgx memory`. It trains the same, but may not fit the same GPUs.",
    "ranks-changed": "The written job runs on another number of ranks than its source, because the target "
    "cannot divide the model and the batch among the same ones.",
    "one-array-task": "The tasks of the source's array train with different settings, and a written job "
    "holds those of one. The others stop at once.",
    "output-exists": "A file that the command would write is there already. Give `--force` or another `-o`.",
    "several-jobs": "The folder holds more than one job. Name the launch script or config of one.",
    "no-job-found": "Nothing at that path looks like a training job. Name its file, or give `--from`.",
    "unsupported-job": "The job is one of GPT-NeoX, NeMo, torchtitan or Lightning, which cfgx does not read, "
    "or its manifest does not state the command.",
    "outside-path": "The job imports a file of the same repository that lies outside PATH. The codemod "
    "reads such a file and never changes it, so give a PATH that holds it.",
    "link-skipped": "`cfgx codemod` follows no symbolic link, and this one leads to code outside PATH.",
    "stale-command": "A command in the repository's docs uses the framework that its job has left.",
    "unquoted-arrow": "The shell took the `>` of SOURCE->TARGET for a redirection. Put it in quotes.",
    "unused-allow": "`--allow` names a setting in which the two jobs do not differ.",
    "round-trip": "The written files do not read back as the source's job. That is a fault in cfgx.",
    "internal-error": "A fault in cfgx, not in the job. Run again with `--debug`, and report the traceback.",
}
"""The codes about which there is more to say than their message does."""

# The other codes, under a sentence on where they come from.
_BY_ORIGIN = {
    "`cfgx codemod` prints it about one place in the code. As an error it leaves that job as it was, "
    "with a TODO there: make the change that the message asks for and run again, or migrate by hand.": (
        "autocast",
        "backward",
        "booster-member",
        "checkpoint",
        "colossalai-feature",
        "colossalai-left",
        "config",
        "config-at-run-time",
        "edit-failed",
        "engine",
        "engine-attribute",
        "engine-member",
        "file-exists",
        "gemini-arguments",
        "gpc-config",
        "inconsistent-job",
        "init-context",
        "initialize",
        "job-written",
        "launcher",
        "lazy-init",
        "legacy-api",
        "legacy-engine",
        "loop",
        "loop-not-found",
        "loss-scale",
        "megatron-only",
        "model-parallel",
        "monitor-dropped",
        "needs-deepspeed",
        "no-launch",
        "no-such-migration",
        "not-carried",
        "old-checkpoints",
        "optimizer",
        "optimizer-attribute",
        "optimizer-member",
        "pin",
        "pipeline",
        "plugin-limits",
        "plugin-unknown",
        "plugin-unsupported",
        "release-assumed",
        "removed-name",
        "required-input",
        "scheduler",
        "scheduler-save",
        "sharding-lowered",
        "shared-code",
        "still-deepspeed",
        "syntax-error",
        "target-release",
        "verify-failed",
        "whole-model",
        "zero-grad",
        "zero-init",
        "zero-wrapper",
    ),
    "The smoke run prints it, in `cfgx verify` or `cfgx convert`.": (
        "bad-bundle",
        "bundle-not-run",
        "install-failed",
        "no-such-python",
        "smoke-difference",
        "smoke-fault",
        "smoke-gap",
        "unknown-environment",
    ),
    "`cfgx rescale` and `cfgx convert --to-world-size` print it, about a move to other ranks.": (
        "cannot-edit",
        "checkpoint-kept",
        "checkpoint-layout",
        "checkpoint-moves",
        "degree-changed",
        "follows-ranks",
        "idle-gpus",
        "launch-with",
        "loader-unseen",
        "micro-batch-grows",
        "no-layout",
        "other-launch",
        "padding-changed",
        "steps-unseen",
        "to-fit",
    ),
    "A command that opens or converts a checkpoint prints it. Its source is never written to.": (
        "checkpoint-mismatch",
        "checkpoint-not-whole",
        "conversion-failed",
        "conversion-running",
        "no-checkpoint",
        "no-disk-space",
        "output-in-source",
        "rank-lost",
        "read-back-differs",
        "state-not-moved",
        "unsupported-checkpoint",
    ),
    "`cfgx serve` answers with it.": (
        "busy",
        "cannot-listen",
        "request-timeout",
        "too-much-work",
    ),
    "A file's text could not be read as it stands.": (
        "json-limit",
        "json-syntax",
        "json-template",
        "json-unknown-keys",
        "python-limit",
        "python-syntax",
        "shell-limit",
        "yaml-limit",
        "yaml-syntax",
    ),
    "A command prints it about its own input or output; it is no rule of `cfgx check`.": (
        "bad-release",
        "empty-input",
        "file-changed",
        "fused-qkv-norm",
        "input-too-large",
        "interrupted",
        "invalid-option",
        "invalid-settings",
        "manual-restart",
        "missing-extra",
        "missing-fact",
        "no-such-file",
        "not-found",
        "not-text",
        "release-too-old",
        "sharding",
        "source-only",
        "stage-0-defect",
        "stale-output",
        "unknown-dialect",
        "unknown-key",
        "unknown-rule",
        "unreadable",
        "unwritable",
        "usage",
        "wrong-dialect",
    ),
}
RETIRED: tuple[str, ...] = (
    "boost-call",
    "checkpoint-format",
    "clipping",
    "config-translated",
    "escapes",
    "first-step",
    "gradient-access",
    "idle-clipping",
    "loop-call",
    "loop-does-it-too",
    "loop-zeroes-gradients",
    "model-member",
    "own-accumulation",
    "plugin-class",
    "shared-loop",
    "step",
    "two-models",
    "undefined-plugin",
    "weights-written",
)
"""Codes that an earlier release reported, and that may still stand in a TODO comment."""
MESSAGES = (
    MEANINGS
    | {
        code: f"{origin} The message itself gives the cause and the next step."
        for origin, codes in _BY_ORIGIN.items()
        for code in codes
    }
    | dict.fromkeys(RETIRED, "An earlier `cfgx codemod` reported it. Remove its TODO comment, and run again.")
)
"""What `cfgx explain` says of each code."""
