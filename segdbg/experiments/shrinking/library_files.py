"""Files that only the job's own libraries can read, such as Parquet."""

import marshal
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from segdbg.experiments.probe.notes import Probe
from segdbg.experiments.probe.segdbg_recorder import HEAD
from segdbg.experiments.shrinking import trees
from segdbg.experiments.shrinking.data import decoding
from segdbg.experiments.shrinking.data.grids import Grid, Sealed
from segdbg.experiments.shrinking.draft import Datum, Draft, placeholder
from segdbg.experiments.trial import Run


class _Format(NamedTuple):
    suffixes: str
    module: str
    load: str
    save: str


_FORMATS = [
    _Format(".parquet .pq", "pyarrow.parquet", "read_table(name)", "pq.write_table({value}, {name})"),
    _Format(".parquet .pq", "polars", "read_parquet(name)", "{value}.write_parquet({name})"),
    _Format(".parquet .pq", "pandas", "read_parquet(name)", "{value}.to_parquet({name})"),
    _Format(".feather .arrow", "pyarrow.feather", "read_table(name)", "feather.write_feather({value}, {name})"),
    _Format(".npy", "numpy", "load(name, allow_pickle=True)", "np.save({name}, {value})"),
    _Format(".npz", "numpy", "load(name).items()", "np.savez({name}, **{value})"),
    _Format(".pt .pth", "torch", "load(name)", "torch.save({value}, {name})"),
    _Format(".pkl .pickle", "pickle", "load(open(name, 'rb'))", "pickle.dump({value}, open({name}, 'wb'))"),
]


def readings(name: str, content: Sealed, run: Callable[[Draft, Probe], Run]) -> Iterator[Grid]:
    """The ways to write the file from cells, the most telling first."""
    formats = [each for each in _FORMATS if os.path.splitext(name)[1].lower() in each.suffixes.split()]
    for kind in formats:
        load = f"{kind.module}.{kind.load}"
        load = f"dict({load})" if load.endswith(".items()") else load
        code = f"{trees.text_of(placeholder(0))}\nimport {kind.module}\nname = {name!r}\n"
        tree = trees.parsed(f"{code}_segdbg_given(0, ['it'], {{'it': {load}}})")
        records = run(Draft(tree, [Datum(name, decoding.file(name, content))], is_alone=True), Probe()).notes.records
        for record in list(records.values())[:1]:
            with suppress(decoding.Alive, EOFError):
                if type(value := decoding.decoded(marshal.loads(record[HEAD:])[1]["it"])) is Grid:
                    yield decoding.file(name, value, kind.save)
                    return
    for value in () if formats else decoding.readings(name, content.content):
        yield decoding.file(name, value)
