import sys

import polars as pl
from strategies import BASIC_METHODS, generate_events

import pathkin
from pathkin.compute import jit


def run_queries(model):
    item, user = model.popular_items(1)[0].id, model.recommend_batch(k=1)["query"][0]
    for filters in ({}, {"exclude": [item]}):
        for method in BASIC_METHODS:
            model.similar_items(item, method=method, **filters)
            model.similar_items_batch([item] * 300, method=method, **filters)
        for method in (*BASIC_METHODS, "ranker", "popular"):
            model.recommend(user, 300, method=method, long_tail=1, **filters)
            model.recommend(history=[item], ratings=[5], method=method, repeats=1, **filters)
            model.recommend_batch(histories=pl.Series([[item]] * 300), method=method, **filters)


def test_each_kernel_compiles_one_signature(tmp_path):
    table = generate_events(events=2500)
    narrow_table = table.cast({"user": pl.UInt8, "item": pl.Int16, "rating": pl.Float32})
    for events, options in [
        (table, {"length": "probability", "user_weights": {1: 2}, "item_weights": {1: 2}}),
        (narrow_table.to_pandas(), {"ties": "basket", "rating_scale": 2, "length": "cosine"}),
        (table.cast({"item": pl.String}).select("user", "item"), {"length": "net"}),
        (table.rename({"user": "session"}).sort("session", "time"), {"cosine": "corated"}),
        (table[:9].to_arrow(), {"length": lambda edges: edges["users"], "session_gap": 60}),
    ]:
        model = pathkin.fit(events, parts=[*BASIC_METHODS, "ranker"], **options)
        model.save(tmp_path)
        loaded = pathkin.load(tmp_path)
        length_option = {"length": options["length"]} if callable(options.get("length")) else {}
        updated = loaded.update(events[:5], batch="again", **length_option)
        for variant in (model, loaded, updated):
            run_queries(variant)
    loaded.forget(items=loaded.popular_items(1)[0].id, **length_option)
    signatures = {
        f"{name}.{kernel.__name__}": kernel.dispatcher.signatures
        for name, module in list(sys.modules.items())
        if name.startswith("pathkin.") and not name.startswith("pathkin.sets")
        for kernel in vars(module).values()
        if isinstance(kernel, jit._LazyKernel) and not kernel.is_inline
    }
    assert sum(map(bool, signatures.values())) > 20
    assert {name: overloads for name, overloads in signatures.items() if len(overloads) > 1} == {}
