"""The codes that a command prints about its own work, as opposed to those of rules and notices.

A test holds this to the source: each code that it reports is here, and no other.
"""

from __future__ import annotations

MEANINGS = {
    "missing-facts": (
        "The command needs a value that cfgx cannot determine from the job and does not guess. Each "
        "`missing-input` finding names one such value, and the option that gives it."
    ),
    "missing-input": (
        "cfgx cannot determine a value from the job, such as the number of GPUs or a shell variable. Give "
        "it with `--world-size N` or `--set NAME=VALUE`."
    ),
    "training-changed": (
        "The target cannot do what this setting does in the source, so the two would train differently. The "
        "files are written, but the command exits with status 1 until you accept the difference with "
        "`--allow SETTING`."
    ),
    "manual-step": "cfgx does not convert this part of the job. Move it to the new job by hand.",
    "not-compared": (
        "The source runs code that cfgx does not analyze, and that may change the model or the loss. The "
        "output does not run it, so a smoke run is `partial` at best."
    ),
    "checkpoint-not-converted": (
        "The source would resume from the step of a checkpoint, but the output starts at step 0. Use "
        "`--checkpoint` to convert the checkpoint."
    ),
    "layout-fallback": (
        "The target cannot split this model as the source does, so those GPUs are used for data "
        "parallelism. The training is the same, but each GPU may need more memory."
    ),
    "no-train-script": (
        "The target is a release of Transformers whose loss does not accept `shift_labels`, so launch.sh "
        "starts your own script, and no train.py is written."
    ),
    "memory-grows": (
        "The written job has a layout that needs at least 1.3 times the source's GPU memory, and 4 GB more, "
        "by the estimate of `cfgx memory`. It trains the same, but may not fit on the same GPUs."
    ),
    "ranks-changed": (
        "The written job runs on a different number of GPUs than its source, because the target cannot "
        "divide the model and the batch among the original number."
    ),
    "one-array-task": (
        "The tasks of the source's job array train with different settings, but a written job has the "
        "settings of only one task. The other tasks stop immediately."
    ),
    "output-exists": (
        "A file that the command would write already exists. Use `--force` to overwrite it, or choose "
        "another path with `-o`."
    ),
    "several-jobs": (
        "The directory contains more than one job. Name the launch script or config of the job that you want."
    ),
    "no-job-found": "Nothing at that path looks like a training job. Name its file, or give `--from`.",
    "unsupported-job": (
        "The job uses GPT-NeoX, NeMo, torchtitan or Lightning, which cfgx does not read, or its manifest "
        "does not state the command."
    ),
    "outside-path": (
        "The job imports a file of the same repository that is outside PATH. The codemod reads such a file "
        "and never changes it, so give a PATH that contains it."
    ),
    "link-skipped": "`cfgx codemod` does not follow symbolic links, and this one leads to code outside PATH.",
    "stale-command": (
        "A command in the docs or a shell script still uses the job's old framework. Update the command."
    ),
    "unquoted-arrow": (
        "The shell read the `>` of SOURCE->TARGET as a redirection. Put the argument in quotes."
    ),
    "unused-allow": (
        "`--allow` names a setting in which the two jobs do not differ. Remove it from `--allow`."
    ),
    "round-trip": (
        "When cfgx reads the written files back, they do not describe the same job as the source. This is a "
        "bug in cfgx. Please report it."
    ),
    "internal-error": (
        "This is a bug in cfgx, not in the job. Run again with `--debug`, and report the traceback."
    ),
}
"""The codes about which there is more to say than their message does."""

# The other codes, under a sentence on where they come from.
_BY_ORIGIN = {
    "`cfgx codemod` reports this about one place in the code. If it is an error, the job is not migrated "
    "and gets a TODO comment at that place. Make the change that the message asks for and run the command "
    "again, or migrate the job by hand.": (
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
    "The smoke run reports this during `cfgx verify` or `cfgx convert`.": (
        "bad-bundle",
        "bundle-not-run",
        "install-failed",
        "no-such-python",
        "smoke-difference",
        "smoke-fault",
        "smoke-gap",
        "unknown-environment",
    ),
    "`cfgx rescale` and `cfgx convert --to-world-size` report this when they change the number of GPUs.": (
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
    "A command that opens or converts a checkpoint reports this. The source checkpoint is never modified.": (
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
    "`cfgx serve` reports this.": (
        "busy",
        "cannot-listen",
        "request-timeout",
        "too-much-work",
    ),
    "cfgx could not read the text of a file as it is written.": (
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
    "A command reports this about its own input or output. It is not a rule of `cfgx check`.": (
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
    | dict.fromkeys(
        RETIRED,
        "An earlier release of `cfgx codemod` reported this. Remove its TODO comment, and run the command "
        "again.",
    )
)
"""What `cfgx explain` says of each code."""
