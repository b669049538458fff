"""Finds words on the host as --score.tokenize says."""

from collections.abc import Callable

import sacrebleu

# Under these, ROUGE is comparable with published scores. Its own tokenizer keeps only a-z and digits.
ROUGE_KEEPS_ITS_TOKENIZER = ("13a", "none")


def word_splitter(tokenize: str, lowercase: bool) -> Callable[[str], list[str]]:
    tokenizer = sacrebleu.BLEU(tokenize=tokenize).tokenizer
    return lambda text: tokenizer(text.lower() if lowercase else text).split()
