"""Reads CSV and TSV files. Every cell stays the text that it is."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from onnx_matrix._inputs.tables.header import Line, table_in
from onnx_matrix._inputs.tables.table import Expected, Table, plain_name
from onnx_matrix._inputs.tables.text_file import suffix_of, text_of
from onnx_matrix._system import limits
from onnx_matrix._system.errors import BadInput
from onnx_matrix_schemas.matrix import Model

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 30, 1024**2
_QUOTED = re.compile(r""""[^"]*"|['"]""")


def read(path: Path, entry: Model, expected: Expected) -> Table:
    text = text_of(path, entry.encoding)
    # numpy.savetxt writes its header as a comment.
    text = text if expected.takes_text else text.removeprefix("# ")
    separator = entry.separator or _sniffed(text, expected) or ("\t" if suffix_of(path) == ".tsv" else ",")
    # A space after every separator was typed with it, and is no part of a cell.
    is_spaced = separator == " " or not re.search(
        f"{re.escape(separator)}\\S", _QUOTED.sub("_", text[:_SNIFFED_CHARACTERS])
    )
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))

    def lines() -> Iterator[Line]:
        pieces = (line[0] for line in re.finditer(r".*\n|.+", text))
        reader = csv.reader(pieces, delimiter=separator, skipinitialspace=is_spaced, strict=True)
        number = 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise BadInput(
                f"{path}, line {number}: not a row that can be read ({error}); "
                'close each quote, and write one inside a cell as ""'
            ) from None

    # Where commas do not part the cells, they may be decimal marks.
    return table_in(path, lines, entry, expected)._replace(decimal="." if separator in ", " else None)


def _sniffed(text: str, expected: Expected) -> str | None:
    """None where no character parts the lines evenly, as in a single column."""
    sniffer = csv.Sniffer()
    # In 1,5;2,5 both do, and the comma is the one that has another use.
    sniffer.preferred = ["\t", ";", "|", ",", *([] if expected.takes_text else [" "])]
    lines = _QUOTED.sub("_", text[:_SNIFFED_CHARACTERS]).split("\n")
    top = [line for line in lines if line.strip()][:_SNIFFED_LINES]
    # A header shows the separator best, since it holds no free text. Any title is in the upper part.
    names = {*map(plain_name, expected.names)}
    unquoted = text[:_SNIFFED_CHARACTERS].replace('"', "").split("\n", _SNIFFED_LINES)[:_SNIFFED_LINES]
    header = [line for line in unquoted if names & {*map(plain_name, re.split("[\t;|,]", line))}][:1]
    try:
        sample = header or top[len(top) // 2 - (len(top) == 2) :]
        return sniffer.sniff("\n".join(sample), "\t;|," if header else "".join(sniffer.preferred)).delimiter
    except csv.Error:
        return None
