# A small Sidekiq application. Each job reports what it was given to the list `performed`.
require "active_job"
require "active_support/all"
require "global_id"
require "sidekiq"
require "sidekiq/api"

Redis.silence_deprecations = true if defined?(Redis) && Redis.respond_to?(:silence_deprecations=)
ActiveJob::Base.queue_adapter = :sidekiq
ActiveJob::Base.logger = Logger.new(nil)
GlobalID.app = "shop"

def report(*values)
  Sidekiq.redis { |redis| redis.rpush("performed", JSON.generate(values)) }
end

User = Struct.new(:id) do
  include GlobalID::Identification
  def self.find(id) = new(id)
end

class HardWorker
  include Sidekiq::Worker

  def perform(*args) = report(jid, args.inspect)
end

class ReportJob < ActiveJob::Base
  def perform(user, time, date, duration, options, force: false)
    moments = [time.utc.iso8601(6), date.iso8601, (time + duration).utc.iso8601(6)]
    report(provider_job_id, [user.class.name, user.id, *moments, options.inspect, force])
  end
end
