"""The token stream's decoder in plain Python, from docs/format.md. It shares no code with the runtime."""

from bisect import bisect_right
from itertools import accumulate

WORD, PRECISION = 32, 24


def edges_of(counts):
    scale = (2**PRECISION - len(counts)) / float(sum(counts))
    before = [0, *accumulate(counts[:-1])]
    return [int(total * scale) + index for index, total in enumerate(before)] + [2**PRECISION]


class RangeDecoder:
    def __init__(self, data):
        self.words = (int.from_bytes(data[at : at + 4], "little") for at in range(0, len(data), 4))
        self.range, self.point = 2**64 - 1, next(self.words, 0) << WORD | next(self.words, 0)

    def decode(self, edges):
        unit = self.range >> PRECISION
        index = bisect_right(edges, self.point // unit) - 1
        self.point -= unit * edges[index]
        self.range = unit * (edges[index + 1] - edges[index])
        if self.range < 2**WORD:
            self.range, self.point = self.range << WORD, self.point << WORD | next(self.words, 0)
        return index


class StepReader:
    def __init__(self, data, arrays, alphabet):
        self.decoder, self.alphabet, self.lookup = (
            RangeDecoder(data),
            alphabet,
            arrays["lookup"].tolist(),
        )
        counts, ends = arrays["counts"].tolist(), list(accumulate(arrays["sizes"].tolist()))
        self.tables = [
            edges_of(counts[start:end]) for start, end in zip([0, *ends], ends, strict=False)
        ]
        self.flags = edges_of(arrays["flags"].tolist())
        self.uniform = range(0, 2**PRECISION + 1, 2**PRECISION // alphabet)

    def read(self, predictions):
        tables = [self.lookup[prediction] for prediction in predictions]
        for start in range(0, len(tables), 64):
            block = tables[start : start + 64]
            if 0 in block and self.decoder.decode(self.flags):
                tables[start : start + 64] = [table or 1 for table in block]
        ranks, escaped = [0] * len(tables), []
        for table, place in sorted((table, place) for place, table in enumerate(tables) if table):
            ranks[place], size = (
                self.decoder.decode(self.tables[table]),
                len(self.tables[table]) - 1,
            )
            if size < self.alphabet and ranks[place] == size - 1:
                escaped.append(place)
        for place in escaped:
            ranks[place] = self.decoder.decode(self.uniform)
        return [-(rank + 1) // 2 if rank % 2 else rank // 2 for rank in ranks]
