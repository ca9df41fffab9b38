"""Starting a written job as its user does, and drawing the samples of any job. Only sizes are changed."""
