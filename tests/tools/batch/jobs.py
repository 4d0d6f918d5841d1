"""Models and data for the tests of whynx batch."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import whynx
from tests.support.graphs import parse

TABLE = np.arange(50, dtype=np.float32) ** 2


def embedding(dims="n"):
    return parse(f"g (int64[{dims}] ids) => (float[{dims}] y) {{ y = Gather(table, ids) }}", table=TABLE)


def negation(dims="n", kind="float"):
    return parse(f"g ({kind}[{dims}] x) => ({kind}[{dims}] y) {{ y = Neg(x) }}")


def recommender(batch):
    """As in a DLRM, `offsets` and `indices` have their rows along axis 1."""
    return parse(
        f"""g (float[{batch}, 3] dense, int64[2, {batch}] offsets, int64[2, {batch}] indices)
            => (float[{batch}] y) <int64[1] first = {{0}}, int64[1] second = {{1}}> {{
            picked = GatherElements<axis = 1>(indices, offsets)
            rows = Gather(table, picked)
            sparse = ReduceSum<keepdims = 0>(rows, first)
            total = ReduceSum<keepdims = 0>(dense, second)
            y = Add(sparse, total)
        }}""",
        table=TABLE,
    )


def clicks(count):
    """Columns for the recommender, and its answers."""
    random = np.random.default_rng(count)
    dense, indices = (
        random.integers(9, size=(count, 3)).astype(np.float32),
        random.integers(50, size=(count, 2)),
    )
    return {"dense": dense, "indices": indices}, TABLE[indices].sum(1) + dense.sum(1)


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    lists = {name: each.tolist() if isinstance(each, np.ndarray) else each for name, each in columns.items()}
    pq.write_table(pa.table(lists), path, **options)
    return path


def run(folder, model, data, **settings):
    """The summary, the answers and the rejects. `data` is a path, or columns."""
    path = write(folder / "data.parquet", data) if isinstance(data, dict) else data
    summary = whynx.run_batch(model, path, folder / "out.parquet", **settings)
    rejects = pq.read_table(summary.rejects).to_pydict() if summary.rejects else None
    return summary, pq.read_table(summary.output).to_pydict(), rejects
