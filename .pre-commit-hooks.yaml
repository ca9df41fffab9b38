- id: cfgx-check
  name: cfgx check
  description: Find what a training framework would refuse, or would run otherwise than meant.
  entry: cfgx check --changed
  language: python
  # A job may read a text file of any name, and a commit that only deletes a file may break it too.
  types: [text]
  always_run: true
  require_serial: true
