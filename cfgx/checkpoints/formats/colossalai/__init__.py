"""What ColossalAI's Booster saves. All plugins share one layout, of whole tensors and numbered states."""
