- id: cfgx-check
  name: cfgx check
  description: Find what a training framework would refuse, or would run otherwise than meant.
  entry: cfgx check
  language: python
  # A job spans several files, so a change to one of them checks the jobs of the whole repository.
  files: '\.(sh|bash|slurm|sbatch|pbs|py|h?json|ya?ml|toml)$|requirements\.txt$'
  pass_filenames: false
