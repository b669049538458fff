"""`python -m seqlab.experiments.publish`: writes docs/results.md from the results in experiments/measured."""

from seqlab import registry
from seqlab.experiments.tables.plan import BUILT_IN
from seqlab.files import read_json, write_text
from seqlab.report.tables import markdown

PAGE = BUILT_IN.resolve().parent / "docs" / "results.md"
_HEAD = """# Results

This page is generated from the files in [`experiments/measured`](../experiments/measured), which hold every seed's
figures and every cell's flags. [Tables](tables.md) explains the protocol, and
[Data](data.md#credit) describes the corpora.
"""


def page() -> str:
    found = {name: sorted((BUILT_IN / "measured").glob(f"{name}-*.json")) for name in registry.TABLES}
    missing = ", ".join(f"`{name}`" for name, paths in found.items() if not paths)
    tables = [markdown(read_json(path), level=2) for paths in found.values() for path in paths]
    return "\n".join([_HEAD, *[f"Not yet run beyond `smoke` scale: {missing}.\n"] * bool(missing), *tables])


if __name__ == "__main__":
    write_text(PAGE, page())
