"""Rules for ColossalAI."""
