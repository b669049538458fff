"""Pictures, sound and video as what a model predicts, not as what it reads."""
