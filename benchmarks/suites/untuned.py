"""Single fits on graphs and slices of data that play no part in tuning."""

from functools import partial

from benchmarks.inputs import Inputs, graph_data
from benchmarks.measure import Cases
from benchmarks.suites.single import race


def cases(inputs: Inputs) -> Cases:
    for kind, p, lam in [
        ("hub", 100, 0.1),
        ("scale-free", 500, 0.08),
        ("band", 500, 0.1),
        ("hub", 1000, 0.1),
        ("scale-free", 2000, 0.12),
    ]:
        data = partial(graph_data, kind, 500, inputs.size(p), 10)
        yield f"{kind} graph, p = {inputs.size(p)}, lam = {lam}", partial(race, data, lam)
    for name, start, p, lam in [
        ("stocks", 352, 100, 0.1),
        ("breastcancer", 500, 500, 0.2),
        ("colon", 1000, 1000, 0.6),
    ]:
        columns = f"columns {start + 1} to {start + inputs.size(p)}"
        data = partial(inputs.table, name, p, start)
        yield f"{inputs.label(name)}, {columns}, lam = {lam}", partial(race, data, lam)
