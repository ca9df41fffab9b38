"""Generated launch scripts, read by cfgx and run by real bash."""
