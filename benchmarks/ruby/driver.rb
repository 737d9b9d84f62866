# Runs push plans with Sidekiq's own client, speaking the protocol that benchmarks/runner.py describes.
require "sidekiq"

FRAME_BYTES = 43 # of a document's JSON, all but the body

$stdout.sync = true
Redis.silence_deprecations = true if defined?(Redis) && Redis.respond_to?(:silence_deprecations=)

class BenchWorker
  include Sidekiq::Worker
  sidekiq_options queue: "bench"
end

def timed
  reach_mark
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  yield
  (Process.clock_gettime(Process::CLOCK_MONOTONIC) - start).tap { reach_mark }
end

def reach_mark
  puts "null"
  $stdin.gets
end

def share_out(items, callers, &call)
  remaining = Queue.new.tap { |queue| items.each { |item| queue << item } }.close
  Array.new(callers) do
    Thread.new do
      while (item = remaining.pop)
        call.call(item)
      end
    end
  end.each(&:join)
end

def expect_queued(expected)
  found = Sidekiq.redis { |redis| redis.llen("queue:bench") }
  raise "Redis holds #{found} jobs, not #{expected}" unless found == expected
end

def push(plan)
  count, callers, batch = plan.values_at("count", "callers", "batch")
  body = "x" * (plan["size"] - FRAME_BYTES)
  rows = Array.new(count) { |n| [{"n" => n, "account" => format("acct-%04d", n % 1000), "body" => body}] }
  share_out(1..callers, callers) { expect_queued(0) } # fills the pool off the clock
  seconds = timed do
    if batch
      share_out(rows.each_slice(batch), callers) { |args| Sidekiq::Client.push_bulk("class" => BenchWorker, "args" => args) }
    else
      share_out(rows, callers) { |args| BenchWorker.perform_async(*args) }
    end
  end
  expect_queued(count)
  {seconds: seconds, latencies: []}
end

while (line = $stdin.gets)
  request = JSON.parse(line)
  Sidekiq.configure_client { |config| config.redis = {url: request["url"], size: 50} }
  timings = push(request["plan"])
  GC.start # so that the next trial does not pay for this one
  puts JSON.generate(timings)
end
