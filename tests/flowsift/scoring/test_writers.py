import io
import random

import msgspec
import pyarrow as pa

from flowsift.scoring.writers import write_json_lines


def test_json_lines_equal_a_record_encoders():
    rng = random.Random(0)
    texts = ["a", "", None, 'q"', "back\\slash", "line\n", "\x7f", "é\u2028"]
    for size in range(1, len(texts) + 1):
        rows = [
            {
                'k"ey': rng.choice(texts[:size]),
                "score": rng.choice([None, 0.0, 1.0, 1e-6, 0.123456]),
                "attack": rng.choice([None, True, False]),
                "port": rng.choice([None, 0, 65535]),
                "row": row,
            }
            for row in range(5 * size)
        ]
        write_json_lines([pa.Table.from_pylist(rows).slice(1)], stream := io.BytesIO())
        records = [{key: value for key, value in row.items() if value is not None} for row in rows[1:]]
        assert stream.getvalue() == msgspec.json.Encoder().encode_lines(records)
