"""Reading data the way each regime does, into something that tests can compare."""

import numpy as np

from streamopt.data import Columns, Encoder, Files, Format, Parser, merge_surveys, survey

TARGET = Columns(target="y")


def features(block, names):
    """A block's rows as dicts of their non-zero features."""
    rows = [dict(zip(names, row, strict=False)) for row in block.dense.tolist()]
    if block.sparse is not None:
        for row, values in zip(rows, block.sparse.toarray().tolist(), strict=True):
            row.update(zip(names[len(names) - len(values) :], values, strict=True))
    return [{name: value for name, value in row.items() if value} for row in rows]


def in_batch(tables, columns=TARGET):
    """The survey, each row's features, and the targets."""
    merged = merge_surveys([survey(table, columns) for table in tables])
    blocks = [merged.schema.encode(table.labelled(), merged.classes) for table in tables]
    rows = [row for block in blocks for row in features(block, merged.schema.feature_names)]
    targets = [block.target for block in blocks if block.target is not None]
    return merged, rows, np.concatenate([[], *targets]).tolist()


def from_files(paths, columns=TARGET, piece_bytes=1 << 24, **options):
    pieces = Files(paths, **options).pieces(columns, piece_bytes=piece_bytes)
    return in_batch([piece.read() for piece in pieces], columns)


def as_stream(chunks, columns=TARGET, head=b"", **options):
    """Tables and rejects of bytes that arrive in chunks, with a restart after every chunk."""
    parser, buffer, tables, rejects = Parser(Format(**options), columns), b"", [], []
    parser.start("stream", head)
    for at, chunk in enumerate([*chunks, b""]):
        buffer += chunk
        if used := parser.frame(buffer, final=at == len(chunks)):
            table, more = parser.parse(buffer[:used])
            buffer = buffer[used:]
            tables.append(table)
            rejects += more
        state, parser = parser.to_state(), Parser(Format(**options), columns)
        parser.restore(state)
    assert not buffer
    return tables, rejects


def online(parts, columns=TARGET):
    """The encoder, and exactly what a learner would get for each row."""
    encoder, rows = Encoder(columns), []
    for part in parts:
        for block in encoder.encode(part):
            for at in range(block.rows):
                sparse = None if block.sparse is None else block.sparse[[at]]
                entries = ([], []) if sparse is None else (sparse.indices, sparse.data)
                rows.append(exact(block.dense[at], *entries))
    return encoder, rows


def exact(dense, slots, values):
    return [repr(float(x)) for x in dense], list(map(int, slots)), list(map(float, values))


def cut(items, size):
    return [items[at : at + size] for at in range(0, len(items), size)]


def parsed(chunks, **options):
    tables, rejects = as_stream(chunks, **options)
    lines = [int(line) for table in tables for line in table.positions]
    return online(tables)[1], lines, [(r.position, r.raw, r.cause) for r in rejects]
