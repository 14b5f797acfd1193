import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.BuiltinExchangeType;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.DeliverCallback;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.GetResponse;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.RpcClient;
import com.rabbitmq.client.RpcClientParams;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** The RabbitMQ Java client's part in the scenarios that runner/scenarios.py describes. */
public class Client {
  static final int JOBS = 300;

  public static void main(String[] arguments) throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri(System.getenv("AMQP_URL"));
    factory.setNetworkRecoveryInterval(500);
    try (Connection connection = factory.newConnection();
        Channel channel = connection.createChannel()) {
      switch (arguments[0]) {
        case "publish" -> publish(channel);
        case "consume" -> consume(channel);
        case "echo" -> echo(channel);
        case "rpc" -> rpc(channel, connection.createChannel());
        case "transactions" -> transactions(channel);
        default -> throw new IllegalArgumentException("no scenario " + arguments[0]);
      }
    }
  }

  static void publish(Channel channel) throws Exception {
    channel.queueDeclare("jobs", true, false, false, Map.of("x-dead-letter-exchange", "amq.fanout"));
    channel.queueDeclare("dead", true, false, false, null);
    channel.queueBind("dead", "amq.fanout", "");
    channel.confirmSelect();
    for (int job = 0; job < JOBS; job++) {
      byte[] body = Integer.toString(job).getBytes(UTF_8);
      channel.basicPublish("", "jobs", MessageProperties.PERSISTENT_TEXT_PLAIN, body);
    }
    channel.waitForConfirmsOrDie();
    System.out.println("confirmed " + JOBS);
  }

  static void consume(Channel channel) throws Exception {
    channel.basicQos(20);
    var requeued = new HashSet<Integer>();
    BlockingQueue<Delivery> jobs = subscribe(channel, "jobs");
    for (int i = 0; i < JOBS + JOBS / 3; i++) {
      Delivery delivery = jobs.take();
      long tag = delivery.getEnvelope().getDeliveryTag();
      int job = Integer.parseInt(text(delivery));
      System.out.println("job " + job);
      if (job % 3 == 1 && requeued.add(job)) {
        channel.basicNack(tag, false, true);
      } else if (job % 3 == 2) {
        channel.basicNack(tag, false, false);
      } else {
        channel.basicAck(tag, false);
      }
    }

    BlockingQueue<Delivery> dead = subscribe(channel, "dead");
    for (int i = 0; i < JOBS / 3; i++) {
      Delivery delivery = dead.take();
      var deaths = (List<?>) delivery.getProperties().getHeaders().get("x-death");
      var death = (Map<?, ?>) deaths.get(0);
      System.out.printf(
          "dead %s %s %s %d%n",
          text(delivery), death.get("reason"), death.get("queue"), (Long) death.get("count"));
      channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
    }
  }

  static void echo(Channel channel) throws Exception {
    channel.exchangeDeclare("echo", BuiltinExchangeType.FANOUT);
    String queue = channel.queueDeclare().getQueue();
    channel.queueBind(queue, "echo", "");
    DeliverCallback answer =
        (consumer, request) -> {
          channel.basicPublish("", request.getProperties().getReplyTo(), null, request.getBody());
          channel.basicAck(request.getEnvelope().getDeliveryTag(), false);
        };
    channel.basicConsume(queue, false, answer, consumer -> {});
    Thread.currentThread().join();
  }

  static void rpc(Channel caller, Channel server) throws Exception {
    server.queueDeclare("upper", false, true, false, null);
    DeliverCallback serve =
        (consumer, request) -> {
          AMQP.BasicProperties asked = request.getProperties();
          var reply = new AMQP.BasicProperties.Builder().correlationId(asked.getCorrelationId());
          byte[] body = text(request).toUpperCase(Locale.ROOT).getBytes(UTF_8);
          server.basicPublish("", asked.getReplyTo(), reply.build(), body);
        };
    server.basicConsume("upper", true, serve, consumer -> {});

    var parameters = new RpcClientParams().channel(caller).exchange("").routingKey("upper");
    try (var client = new RpcClient(parameters)) {
      System.out.println(client.stringCall("ping"));
    }
  }

  static void transactions(Channel channel) throws Exception {
    channel.queueDeclare("ledger", true, false, false, null);
    channel.txSelect();
    channel.basicPublish("", "ledger", null, "rolled back".getBytes(UTF_8));
    channel.txRollback();
    channel.basicPublish("", "ledger", null, "committed".getBytes(UTF_8));
    channel.txCommit();
    channel.basicPublish("", "ledger", null, "still open".getBytes(UTF_8));
    for (GetResponse entry; (entry = channel.basicGet("ledger", true)) != null; ) {
      System.out.println(new String(entry.getBody(), UTF_8));
    }
  }

  static BlockingQueue<Delivery> subscribe(Channel channel, String queue) throws Exception {
    var deliveries = new LinkedBlockingQueue<Delivery>();
    channel.basicConsume(
        queue, false, (consumer, delivery) -> deliveries.add(delivery), consumer -> {});
    return deliveries;
  }

  static String text(Delivery delivery) {
    return new String(delivery.getBody(), UTF_8);
  }
}
