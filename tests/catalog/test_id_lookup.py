import numpy as np
import pytest

import pathkin


@pytest.mark.parametrize("ids", [[0, 7, 3], [-5, 7, 2**62], ["007", "7", "None"]])
def test_long_id_lists_match_single_lookups(ids):
    events = {"user": ["u", "u"], "item": ids[:2]}
    catalog = pathkin.fit(events, items={"id": ids[1:]}, parts=["paths"])._state.catalog
    catalog = catalog.apply_updates([{"item": 99}])
    assert catalog.find_codes([*ids, 99] * 20).tolist() == [0, 1, 2, 3] * 20
    integers = [-5, -1, 0, 3, 7, 8, 9, 99, 2**62] * 5
    mixed = [*integers, None, 7.0, 7.5, " 7 ", "007", "None", "x", "99"]
    for query in integers, np.array(integers), [*integers, 10**30], mixed, list(map(str, mixed)):
        assert catalog.find_codes(query).tolist() == [catalog.find_code(id) for id in query]
