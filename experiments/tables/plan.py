"""Reads a table's file into cells at one scale, and checks every flag. It reads no data and imports no JAX."""

import functools
import itertools
import re
import shlex
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seqlab import registry
from seqlab.config.commands import SCALES, LoadArguments
from seqlab.config.options import take
from seqlab.config.resolve import inheritance, require_run_flags, resolve
from seqlab.config.schema import Config
from seqlab.errors import UserError, did_you_mean

BUILT_IN = Path(__file__).parents[1]
COSTS = ("parameters", "tokens_per_second", "minutes")  # measures of the training, not of its outputs

Flags = dict[str, str]
Sweep = dict[str, tuple[str, ...]]  # the values to try for each flag

_ANYWHERE = {"flags": str, "test": str, "lm": str, "show": list}
_KEYS: dict[str, Any] = {
    "table": {**_ANYWHERE, "tuning": str, "seeds": int, "title": str, "notes": list, "minutes": int, "sweep": bool},
    "column": {**_ANYWHERE, "tuning": str, "seeds": int, "name": str},
    "row": {**_ANYWHERE, "name": str, "from": str, "columns": list, "published": dict},
}
_APPENDED = ("flags", "test", "tuning", "notes")  # a scale adds to these, and replaces the others
_RESERVED = {"seed": "seeds", "seeds": "seeds", "init_from": "from", "lm": "lm", "workdir": "--workdir"}


@dataclass(frozen=True, eq=False)
class Cell:
    row: str
    column: str
    flags: Sweep
    test: Sweep
    lm: Flags  # of a language model that joins the search, if any
    parent: "Cell | None"
    show: tuple[str, ...]  # the first is tested, and decides a sweep
    seeds: int
    published: tuple[float, ...] = ()
    baseline: str = ""  # the row that it is tested against

    def candidates(self) -> list[tuple[Flags, Flags]]:
        """Each way to train it and to test it."""
        return list(itertools.product(_expand(self.flags), _expand(self.test)))

    @functools.cached_property
    def configs(self) -> list[Config]:
        """Those of its trainings. Building them checks every flag."""
        before = inheritance(self.parent.configs[0].flags()) if self.parent else {}
        start = {"init_from": "."} if self.parent else {}  # the folder is not known yet, and is not read
        configs = [resolve(flags | start, before) for flags in _expand(self.flags)]
        for test in _expand(self.test):
            require_run_flags(given := take(LoadArguments, test)[1])
            for flags, config in zip(_expand(self.flags), configs, strict=True):
                resolve(plug_ins(flags) | given, config.flags())
        return configs

    def updates(self, flags: Flags | None = None) -> int:
        """Of that candidate, or of the first."""
        return self.configs[_expand(self.flags).index(flags) if flags else 0].train.steps


@dataclass(frozen=True)
class Table:
    name: str
    scale: str
    title: str
    notes: list[str]
    minutes: int  # that all of it takes, as far as its author knows; or 0
    cells: list[Cell]  # a parent comes before its children


def read_table(name: str, scale: str, root: Path | None = None) -> Table:
    """Corpora are under `root`: by default the current folder, or that of a user's own file."""
    path = BUILT_IN / f"{name}.toml" if name in registry.TABLES else Path(name).expanduser()
    if not path.is_file():
        known = f"{did_you_mean(name, registry.TABLES)} The tables: {', '.join(registry.TABLES)}."
        raise UserError(f"--name={name} is neither a table nor a TOML file.{known}")
    root = root or (Path() if name in registry.TABLES else path.parent)
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        columns, rows = (_listed(content.pop(kind, []), kind, scale) for kind in ("column", "row"))
        if scale not in content and (scales := [one for one in SCALES if one in content]):
            raise UserError(f"It has no --scale={scale}, only {', '.join(scales)}.")
        table = _at_scale(content, "table", scale)
        cells = _cells(table, columns or [{"name": ""}], rows, root)
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
    return Table(
        path.stem, scale, table.get("title", path.stem), table.get("notes", []), table.get("minutes", 0), cells
    )


def metric_of(measure: str) -> str | None:
    """The metric that reports it, as bleu does bleu_length_ratio. None for a cost."""
    if measure in COSTS:
        return None
    reporting = [name for name in registry.METRICS if f"{measure}_".startswith(f"{name}_")]
    if not reporting and not registry.is_import_path(measure):
        raise UserError(f"{measure} cannot be shown.{did_you_mean(measure, [*registry.METRICS, *COSTS])}")
    return max(reporting, key=len, default=measure)


def plug_ins(flags: Flags) -> Flags:
    """The table's file vouches for these wherever their run is used."""
    return {name: value for name, value in flags.items() if name in registry.BY_FLAG and registry.is_import_path(value)}


def _listed(entries: Any, kind: str, scale: str) -> list[dict[str, Any]]:
    if not isinstance(entries, list) or not all(isinstance(entry, dict) and "name" in entry for entry in entries):
        raise UserError(f"Each {kind} starts with [[{kind}]], and has a name.")
    found = [_at_scale(entry, kind, scale) for entry in entries]
    names = [entry["name"] for entry in found]
    for name in (name for name in names if names.count(name) > 1):
        raise UserError(f"Two {kind}s are named {name}.")
    return found


def _at_scale(entry: dict[str, Any], kind: str, scale: str) -> dict[str, Any]:
    merged = _checked({key: value for key, value in entry.items() if key not in SCALES}, kind)
    by_scale = {key: _checked(entry[key], kind) for key in SCALES if key in entry}
    for key, value in by_scale.get(scale, {}).items():
        before = merged.get(key) if key in _APPENDED else None
        merged[key] = value if before is None else f"{before} {value}" if isinstance(value, str) else before + value
    return merged


def _checked(entry: Any, kind: str) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise UserError('A scale holds keys of its own, as in cpu.flags = "--train.steps=100".')
    for key, value in entry.items():
        if key not in _KEYS[kind]:
            raise UserError(f"A {kind} has no key {key}.{did_you_mean(key, [*_KEYS[kind], *SCALES])}")
        expected = _KEYS[kind][key]
        if type(value) is not expected or (expected is list and not all(isinstance(item, str) for item in value)):
            wording = {
                str: "text",
                list: "a list of texts",
                int: "a whole number",
                dict: "{ COLUMN = [NUMBER, …] }",
                bool: "true or false",
            }
            raise UserError(f"{key} = {value!r} must be {wording[expected]}.")
    return entry


def _cells(table: dict[str, Any], columns: list[dict[str, Any]], rows: list[dict[str, Any]], root: Path) -> list[Cell]:
    names = [column["name"] for column in columns]
    for row in rows:
        for name in (name for name in (*row.get("columns", ()), *row.get("published", ())) if name not in names):
            raise UserError(f"Row {row['name']} names the column {name}, and there is none.{did_you_mean(name, names)}")
    cells: list[Cell] = []
    for column in columns:
        above: dict[str, Cell] = {}
        for row in (row for row in rows if column["name"] in row.get("columns", names)):
            try:
                above[row["name"]] = _cell([table, column, row], above, root)
            except ValueError as error:
                raise UserError(f"In {' / '.join(filter(None, (row['name'], column['name'])))}: {error}") from None
        cells += [replace(cell, baseline=_baseline(cell, list(above.values()))) for cell in above.values()]
    if not cells:
        raise UserError("It has no [[row]].")
    return cells


def _cell(levels: list[dict[str, Any]], above: dict[str, Cell], root: Path) -> Cell:
    """`levels` are the table, the column and the row. Each overrides those before it."""
    *outer, row = levels
    settings, column = {key: value for level in levels for key, value in level.items()}, outer[-1]["name"]
    if "from" in row and row["from"] not in above:
        raise UserError(f"from = {row['from']!r} must name a row above it.{did_you_mean(row['from'], above)}")
    parent = above[row["from"]] if "from" in row else None

    def joined(key: str, sources: list[dict[str, Any]]) -> Sweep:
        sweep = _parse(" ".join(level.get(key, "") for level in sources), root)
        return {name: values if settings.get("sweep", True) else values[:1] for name, values in sweep.items()}

    flags = joined("tuning" if parent else "flags", outer) | joined("flags", [row])
    if parent:  # a saved run's own path may be that of another machine
        flags = {name: x for name, x in parent.flags.items() if name == "data.path" or plug_ins({name: x[0]})} | flags
    lm, *others = _expand(joined("lm", [settings]))
    if others:
        raise UserError("lm cannot be swept.")
    if lm:
        lm = {name: values[0] for name, values in flags.items() if name == "data.path"} | lm
        resolve(lm, {})
    published = row.get("published", {}).get(column, [])
    published = published if isinstance(published, list) else [published]
    if settings.get("seeds", 1) < 1 or not all(isinstance(number, int | float) for number in published):
        raise UserError("seeds must be at least 1, and published must hold numbers.")
    cell = Cell(row["name"], column, flags, joined("test", levels), lm, parent, (), settings.get("seeds", 1))
    usual = cell.configs[0].choices.metric[:1]
    show = tuple(settings.get("show") or usual)
    first, *_ = map(metric_of, show)
    if len(cell.candidates()) > 1 and first != show[0]:
        raise UserError(f"A sweep is decided by the first of show, which must be a metric, not {show[0]}.")
    return replace(cell, show=show, published=tuple(published))


def _baseline(cell: Cell, column: list[Cell]) -> str:
    """The column's first row; or, for one that is fine-tuned, as many more updates of the loss that it started with."""
    if cell.parent is None:
        return column[0].row if cell is not column[0] else ""

    def lengths(one: Cell) -> set[int]:
        return {config.train.steps for config in one.configs}

    usual = cell.parent.configs[0].choices.loss
    siblings = [other for other in column if other.parent is cell.parent and lengths(other) >= lengths(cell)]
    controls = [other for other in siblings if other.configs[0].choices.loss == usual]
    if not controls:
        raise UserError(
            f'{cell.row} has nothing fair to stand beside. Add a row with from = "{cell.parent.row}" and '
            f'flags = "--loss={usual} --train.steps={cell.updates()}".'
        )
    control = min(controls, key=lambda other: other.test != cell.test)
    return cell.parent.row if control is cell else control.row


def _parse(text: str, root: Path) -> Sweep:
    """Flags as on a command line, where {A,B} lists values to try."""
    flags = {}
    for word in shlex.split(re.sub(r"=\{[^}]*\}", lambda braces: "".join(braces[0].split()), text)):
        name, equals, value = word.removeprefix("--").partition("=")
        if not word.startswith("--"):
            raise UserError(f"Did not expect {word!r}. Flags are written --flag=value.")
        if name in _RESERVED:
            raise UserError(f"A table sets --{name} itself. Use {_RESERVED[name]}.")
        swept = value.startswith("{") and value.endswith("}")
        values = value[1:-1].split(",") if swept else [value if equals else "true"]
        if name == "data.path":
            if swept:
                raise UserError("--data.path cannot be swept, as scores on different data do not compare. Use columns.")
            values = [value if value.startswith("tfds:") else str(root / Path(value).expanduser())]
        flags[name] = tuple(values)
    return flags


def _expand(sweep: Sweep) -> list[Flags]:
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]
