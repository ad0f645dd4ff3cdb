-- wrk's side of load.py. It posts each line of the file args[1] in turn, and writes every answer that it has not seen
-- before to the file args[2]. Checking those afterwards checks them all, and costs the run one table look-up each.

local seen, answers = {}, nil

function init(args)
  wrk.method, wrk.headers["Content-Type"] = "POST", "application/json"
  answers = assert(io.open(args[2], "wb"))

  local requests, last = {}, 0
  for body in io.lines(args[1]) do
    wrk.body = body
    table.insert(requests, wrk.format())
  end
  -- Without a `request` function, wrk sends wrk.body from one buffer rather than copying it each time.
  if #requests > 1 then
    function request()
      last = last % #requests + 1
      return requests[last]
    end
  end
end

function response(_, _, body)
  if not seen[body] then
    seen[body] = true
    answers:write(body, "\0")
    answers:flush()
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "microseconds": %d, "p99": %d, "refused": %d, "unanswered": %d}',
    summary.requests, summary.duration, latency:percentile(99), errors.status,
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end
