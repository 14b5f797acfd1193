# frozen_string_literal: true

# Bunny's part in the scenarios that runner/scenarios.py describes.

require "bunny"
require "set"

JOBS = 300

def publish(channel)
  jobs = channel.queue("jobs", durable: true, arguments: { "x-dead-letter-exchange" => "amq.fanout" })
  channel.queue("dead", durable: true).bind("amq.fanout")
  channel.confirm_select
  JOBS.times { |job| jobs.publish(job.to_s, persistent: true) }
  puts "confirmed #{JOBS}" if channel.wait_for_confirms
end

def take(channel, queue, count)
  deliveries = Queue.new
  channel.queue(queue, passive: true).subscribe(manual_ack: true) { |*delivery| deliveries << delivery }
  count.times { yield deliveries.pop }
end

def consume(channel)
  channel.prefetch(20)
  requeued = Set.new
  take(channel, "jobs", JOBS + JOBS / 3) do |delivery, _properties, body|
    job = Integer(body)
    puts "job #{job}"
    if job % 3 == 1 && requeued.add?(job)
      channel.nack(delivery.delivery_tag, false, true)
    elsif job % 3 == 2
      channel.reject(delivery.delivery_tag, false)
    else
      channel.ack(delivery.delivery_tag)
    end
  end

  take(channel, "dead", JOBS / 3) do |delivery, properties, body|
    death = properties.headers["x-death"].first
    puts ["dead", body, *death.values_at("reason", "queue", "count")].join(" ")
    channel.ack(delivery.delivery_tag)
  end
end

def echo(channel)
  queue = channel.queue("", exclusive: true).bind(channel.fanout("echo"))
  queue.subscribe(manual_ack: true) do |delivery, properties, body|
    channel.default_exchange.publish(body, routing_key: properties.reply_to)
    channel.ack(delivery.delivery_tag)
  end
  sleep
end

connection = Bunny.new(ENV.fetch("AMQP_URL"), network_recovery_interval: 0.5, log_file: $stderr).start
send(ARGV.fetch(0), connection.create_channel)
connection.close
