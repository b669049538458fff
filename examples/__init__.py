"""Worked examples of plug-ins. None of this is installed with seqlab."""
