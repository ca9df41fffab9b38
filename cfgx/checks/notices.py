"""Codes that have no rule. They say how cfgx read a job, or how it compares with its checkpoint."""

NOTICES = {
    "assumed": "Something that affects training is not stated, and cfgx says what it took it to be.",
    "assumed-path": "A path depends on where the script is started, and cfgx says which one it took.",
    "assumed-unset": "Variables that the caller may set were read with the script's own defaults.",
    "batch-recut": "Two jobs cut one global batch differently, which reweights samples of unequal length.",
    "incomplete-log": "A pasted log shows only some of the arguments, so the others are unknown.",
    "model-conflict": "The file given with `--model` describes another shape than the job states.",
    "not-checked": "A file looks like a job but could not be read, so no rule ran on it.",
    "python-not-followed": "An imported file could not be read, so the values that it defines are unknown.",
    "python-stops": "The Python file exits or raises before it builds the job.",
    "read-as": "The job was read in another dialect than the one named.",
    "unapplied-addition": "`training_additions` in model/config.json has a key that the written code was not "
    "made to apply, so it does nothing.",
    "release": "The release that the job is read as, and where that comes from.",
    "resume-differs": "The job has another setting than its checkpoint was saved with, such as the batch "
    "size or the data's seed. The job's value holds, so the run changes as it resumes.",
    "resume-loses": "The framework would start without part of the checkpoint, or without all of it, and "
    "raise no error.",
    "resume-not-compared": "cfgx cannot read the checkpoint that the job loads. The framework may.",
    "resume-overrides": "A value in the checkpoint, such as the learning rate or a beta, would silently "
    "replace the one that the job states.",
    "resume-refused": "The framework would refuse the checkpoint that the job loads: it is of another model, "
    "format or layout, its schedule is another, or a file is missing or cut short.",
    "script-exits": "The launch script stops before it starts anything, usually for want of an argument.",
    "script-missing": "A script that the launch script starts is not there, so it was not followed.",
    "script-not-found": "The train script that the launch names is not there, so only the launch was read.",
    "several-launches": "The script can start several jobs; `--set launch=N` picks the one to read.",
    "several-models": "The script wraps several models, and one was read.",
    "source-missing": "A sourced file is not there, so the variables that it may set are unknown.",
    "unknown-model": "The model config is of a type whose shape cfgx does not know.",
    "unused-set": "A name given with `--set` is one that the job never uses.",
}
