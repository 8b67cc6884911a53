"""Any kind of input to shards: surveyed, encoded and cut where its rows already are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

from streamopt.batch.cluster import choose_client
from streamopt.batch.shards.alignment import collection_sources, is_collection
from streamopt.batch.shards.dataset import Dataset
from streamopt.batch.shards.encoding import Encoding, Surveyor
from streamopt.batch.shards.parts import Source, Stored, look_at, store, table_size
from streamopt.batch.shards.shard import Cut, Shard, plan_cuts, size_of
from streamopt.batch.shards.site import Chunk, LocalSite, Site, Task
from streamopt.data import Block, Columns, Files, Schema, Survey, Table, as_files, as_table
from streamopt.errors import SettingsError

if TYPE_CHECKING:
    from distributed import Client

_ALL_COLUMNS = Columns()
_ROLES = {"y": "target", "weights": "weights", "offset": "offset"}


@contextmanager
def open_dataset(
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    columns: Columns | None = None,
    client: Client | Literal[False] | None = None,
    classify: bool | None = None,
    schema: Schema | None = None,
    classes: Any = None,
) -> Iterator[Dataset]:
    """Shards of an array, sparse matrix, frame, Dask collection or files, freed on leaving.

    `y`, `weights` and `offset` are each one value per row or the name of a column. `client` is the
    current one by default; with none, or False, passes run on this process's threads. A given
    `schema` and `classes` are used in place of those that the data would suggest.
    """
    vectors = {"y": y, "weights": weights, "offset": offset}
    columns, vectors = _agreed(columns, vectors, schema)
    known = None if classes is None else [getattr(c, "item", lambda c=c: c)() for c in classes]
    surveyor = Surveyor(columns, classify, schema, known)
    client = choose_client(client)
    with closing(LocalSite() if client is None else _remote_site(client)) as site:
        if files := as_files(X):
            yield _load(site, _file_sources(site, files, vectors, surveyor), surveyor, False)
        elif is_collection(X):
            sources, are_views = collection_sources(site, X, vectors, columns)
            yield _load(site, sources, surveyor, are_views)
        else:
            vectors = {role: _computed(given, client) for role, given in vectors.items()}
            table = as_table(X, **vectors, columns=columns)
            if isinstance(site, LocalSite):
                yield _load_table(site, table, surveyor)
            else:
                yield _sent(_load_table(LocalSite(), table, surveyor), site)


def _remote_site(client: Client) -> Site:
    from streamopt.batch.shards.remote import RemoteSite

    return RemoteSite(client)


def _agreed(
    columns: Columns | None, vectors: dict[str, Any], schema: Schema | None
) -> tuple[Columns, dict[str, Any]]:
    """A column may be named in either place, and the schema should remember the name."""
    if columns is not None:
        vectors = {r: getattr(columns, _ROLES[r]) if v is None else v for r, v in vectors.items()}
    columns = columns or (schema.columns if schema else _ALL_COLUMNS)
    names: dict[str, Any] = {_ROLES[role]: v for role, v in vectors.items() if isinstance(v, str)}
    return replace(columns, **names) if names else columns, vectors


def _file_sources(
    site: Site, files: Files, vectors: dict[str, Any], surveyor: Surveyor
) -> list[Source]:
    for role, given in vectors.items():
        if given is not None and not isinstance(given, str):
            raise SettingsError(f"with files, {role} must be the name of a column")
    if isinstance(site, LocalSite):
        return [_in_hand(table) for table in files.tables(surveyor.columns, surveyor.schema)]
    pieces = files.pieces(surveyor.columns, surveyor.schema)
    return store(site, [Source(piece.read, ()) for piece in pieces])


def _in_hand(table: Table) -> Source:
    return Source(Stored.get, (Stored(table),))


def _computed(vector: Any, client: Client | None) -> Any:
    return vector.compute(scheduler=client or "threads") if is_collection(vector) else vector


def _load_table(site: LocalSite, table: Table, surveyor: Surveyor) -> Dataset:
    if table.bare is None:
        # Encoding is real work here, so it is shared out over the threads.
        [cut] = plan_cuts([table.rows], [min(table_size(table), 2**26)])
        if len(cut.indices) > 1:
            parts = [_in_hand(table.take(slice(*rows))) for rows in pairwise(cut.bounds)]
            return _load(site, parts, surveyor, False)
    found = surveyor.merge([surveyor.survey(table)])
    block = Encoding.of(found)(slice(None), lambda: table)
    [cut] = plan_cuts([block.rows], [size_of(block)])
    site.hold([Chunk((block,), cut.shards, cut.indices)])
    return Dataset.describe(site, found)


def _load(site: Site, tables: list[Source], surveyor: Surveyor, are_views: bool) -> Dataset:
    """Views are encoded afresh wherever they are needed; other blocks take their tables' place."""
    looks = look_at(site, tables, partial(_survey_and_size, surveyor)) if tables else []
    found = surveyor.merge([survey for survey, _ in looks])
    rows, sizes = [survey.rows for survey, _ in looks], [size for _, size in looks]
    blocks = _encoded(tables, plan_cuts(rows, sizes), found)
    tables.clear()
    if are_views and found.schema.bare_widths:
        shapes = [shape for shape in zip(rows, sizes, strict=True) if shape[0]]
    else:
        site.hold([])
        blocks = store(site, blocks)
        site.release_all_but([handle for block in blocks for handle in block.inputs])
        shapes = look_at(site, blocks, _shape)
    rows, sizes = map(list, zip(*shapes, strict=True))
    site.hold(_chunks(blocks, plan_cuts(rows, sizes), sizes))
    return Dataset.describe(site, found)


def _encoded(tables: list[Source], cuts: list[Cut], found: Survey) -> list[Source]:
    """Tables are cut first, so that even one compressed file is encoded and placed in parts."""
    encoding, blocks = Encoding.of(found), []
    for table, cut in zip(tables, cuts, strict=True):
        slices = [slice(*rows) for rows in pairwise(cut.bounds)]
        if slices and found.schema.bare_widths:  # Arrays are cut later, into views.
            slices = [slice(None)]
        blocks += [Source(partial(encoding, rows, table.make), table.inputs) for rows in slices]
    return blocks


def _shape(block: Block) -> tuple[int, int]:
    return block.rows, size_of(block)


def _sent(data: Dataset, site: Site) -> Dataset:
    """The same shards on a cluster."""
    shards: list[Shard] = data.gather(lambda shard: shard)
    handles = site.send([Stored(shard.block) for shard in shards])
    sources = [Source(Stored.get, (handle,)) for handle in handles]
    cuts = [Cut(shard.index, shard.first_row, (0, shard.block.rows)) for shard in shards]
    site.hold(_chunks(sources, cuts, [size_of(shard.block) for shard in shards]))
    return replace(data, site=site)


def _chunks(sources: Sequence[Source], cuts: Sequence[Cut], sizes: Sequence[int]) -> list[Chunk]:
    return [
        Chunk(source.inputs, partial(_shards, cut, source.make), cut.indices, size)
        for source, cut, size in zip(sources, cuts, sizes, strict=True)
    ]


def _survey_and_size(surveyor: Surveyor, table: Table) -> tuple[Survey, int]:
    return surveyor.survey(table), table_size(table)


def _shards(cut: Cut, make_block: Task, *inputs: Any) -> list[Shard]:
    return cut.shards(make_block(*inputs))
