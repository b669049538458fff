"""What models, losses, rewards and tasks promise one another.

Shapes use one notation throughout: B examples, K beams or samples of each, S source positions, T target positions,
R references, V vocabulary, D features, H heads.
"""
