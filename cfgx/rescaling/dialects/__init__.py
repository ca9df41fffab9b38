"""How each dialect spells a change of layout, and which of its checkpoints survive one."""
