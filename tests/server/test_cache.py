from pathkin.server.cache import ResponseCache


def test_cache_respects_capacity_and_evicts_least_recently_used():
    cache = ResponseCache(100_000)
    keys = [("/", b"%d" % index) for index in range(500)]
    for key in keys:
        cache.store_body(key, bytes(1000))
        assert cache.get_body(keys[0])
    cached_keys = [key for key in keys if cache.get_body(key)]
    assert 50 < len(cached_keys) <= 100
    assert cached_keys[1:] == keys[1 - len(cached_keys) :]
