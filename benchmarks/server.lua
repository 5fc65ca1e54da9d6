-- For wrk: cycle through the requests in one file, and count the response bodies missing from another.
-- A request is a line of "PATH" for a GET, or "PATH BODY" for a POST.
local threads, requests, request_index = {}, {}, 0
mismatches = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.headers["Content-Type"] = "application/json"
  for line in io.lines(args[1]) do
    local path, body = line:match("^(%S+) (.*)$")
    table.insert(requests, wrk.format(body and "POST" or "GET", path or line, nil, body))
  end
  if args[2] then
    local expected = {}
    for line in io.lines(args[2]) do expected[line] = true end
    -- Defined only here, because wrk is slower when it has to pass bodies to Lua.
    response = function(status, headers, body)
      if not expected[body] then mismatches = mismatches + 1 end
    end
  end
end

-- A smoke test waits 100 ms between requests, to save CPU time.
if (os.getenv("PATHKIN_BENCH_SMOKE") or "") ~= "" then
  function delay() return 100 end
end

function request()
  request_index = request_index % #requests + 1
  return requests[request_index]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "seconds": %f, "p50": %d, "p99": %d, "errors": %d, "mismatches": %d}',
    summary.requests, summary.duration / 1e6, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    threads[1]:get("mismatches")
  ))
end
