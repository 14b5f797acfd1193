<?php
// php-amqplib's part in the scenarios that runner/scenarios.py describes.

declare(strict_types=1);

require 'PhpAmqpLib/autoload.php';

use PhpAmqpLib\Channel\AMQPChannel;
use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

const JOBS = 300;
const DIRECT_REPLY_TO = 'amq.rabbitmq.reply-to';

function publish(AMQPChannel $channel): void
{
    $arguments = new AMQPTable(['x-dead-letter-exchange' => 'amq.fanout']);
    $channel->queue_declare('jobs', durable: true, auto_delete: false, arguments: $arguments);
    $channel->queue_declare('dead', durable: true, auto_delete: false);
    $channel->queue_bind('dead', 'amq.fanout');

    $confirmed = 0;
    $channel->set_ack_handler(function () use (&$confirmed) {
        $confirmed++;
    });
    $channel->confirm_select();
    $persistent = ['delivery_mode' => AMQPMessage::DELIVERY_MODE_PERSISTENT];
    for ($job = 0; $job < JOBS; $job++) {
        $channel->basic_publish(new AMQPMessage("$job", $persistent), '', 'jobs');
    }
    $channel->wait_for_pending_acks();
    echo "confirmed $confirmed\n";
}

function take(AMQPChannel $channel, string $queue, int $count, callable $handle): void
{
    $channel->basic_consume($queue, callback: function (AMQPMessage $message) use (&$count, $handle) {
        $handle($message);
        $count--;
    });
    while ($count > 0) {
        $channel->wait();
    }
}

function consume(AMQPChannel $channel): void
{
    $channel->basic_qos(0, 20, false);
    $requeued = [];
    take($channel, 'jobs', JOBS + JOBS / 3, function (AMQPMessage $message) use (&$requeued) {
        $job = (int) $message->getBody();
        echo "job $job\n";
        if ($job % 3 === 1 && !isset($requeued[$job])) {
            $requeued[$job] = true;
            $message->nack(requeue: true);
        } elseif ($job % 3 === 2) {
            $message->nack(requeue: false);
        } else {
            $message->ack();
        }
    });

    take($channel, 'dead', JOBS / 3, function (AMQPMessage $message) {
        $death = $message->get('application_headers')->getNativeData()['x-death'][0];
        echo "dead {$message->getBody()} {$death['reason']} {$death['queue']} {$death['count']}\n";
        $message->ack();
    });
}

function rpc(AMQPChannel $channel): void
{
    $channel->queue_declare('upper', exclusive: true);
    $channel->basic_consume('upper', no_ack: true, callback: function (AMQPMessage $request) use ($channel) {
        $reply = new AMQPMessage(strtoupper($request->getBody()));
        $channel->basic_publish($reply, '', $request->get('reply_to'));
    });

    $answer = null;
    $channel->basic_consume(DIRECT_REPLY_TO, no_ack: true, callback: function (AMQPMessage $reply) use (&$answer) {
        $answer = $reply->getBody();
    });
    $channel->basic_publish(new AMQPMessage('ping', ['reply_to' => DIRECT_REPLY_TO]), '', 'upper');
    while ($answer === null) {
        $channel->wait();
    }
    echo "$answer\n";
}

$url = parse_url(getenv('AMQP_URL'));
$virtualHost = rawurldecode(substr($url['path'], 1));
$connection = new AMQPStreamConnection($url['host'], $url['port'], $url['user'], $url['pass'], $virtualHost);
$channel = $connection->channel();
$argv[1]($channel);
$channel->close();
$connection->close();
