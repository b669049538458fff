"""`python -m seqlab.experiments.controls RUN`: each part of a mix on its test split, as a line of JSON.

The control is the score when the inputs are shuffled among the examples. The loads are the experts' shares of the work.
"""

import json
import sys
from typing import Any

import numpy as np

import seqlab
from seqlab.metrics.scoring import score

_MOST_EXAMPLES, _LOAD_EXAMPLES = 1000, 256


def measure(run: Any) -> dict[str, Any]:
    examples, name = run.examples("test"), run.config.choices.metric[0]
    examples = examples[:: -(-len(examples) // _MOST_EXAMPLES)]
    outputs, references = run.decode(example.source for example in examples), run.references(examples)
    order = np.random.default_rng(0).permutation(len(examples))

    def scored(texts: list[str]) -> float:
        return score({"texts": texts}, references, (name,), run.config.score)[name]

    # An output depends on its input alone, so shuffling outputs is shuffling inputs. It is then presented for the
    # example's own input: a scorer of trees would otherwise reject it for its words.
    moved = [
        run.task.present(e.source, run.task.prepare_target(outputs[at])) for e, at in zip(examples, order, strict=True)
    ]
    loads = run.expert_loads([examples[at] for at in order[:_LOAD_EXAMPLES]])
    return {"part": run.name, "metric": name, "score": scored(outputs), "control": scored(moved), "loads": loads}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for part in seqlab.load(sys.argv[1]).parts():
        print(json.dumps(measure(part)), flush=True)
