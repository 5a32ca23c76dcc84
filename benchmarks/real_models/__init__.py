"""Real models with common mistakes: what the report predicts of a fix, against what the fix brings."""
