import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.util.HashSet;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import org.springframework.amqp.AmqpRejectAndDontRequeueException;
import org.springframework.amqp.ImmediateRequeueAmqpException;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.FanoutExchange;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.annotation.EnableRabbit;
import org.springframework.amqp.rabbit.annotation.Exchange;
import org.springframework.amqp.rabbit.annotation.Queue;
import org.springframework.amqp.rabbit.annotation.QueueBinding;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.config.SimpleRabbitListenerContainerFactory;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** Spring AMQP's part in the scenarios that runner/scenarios.py describes. */
public class Client {
  static final int JOBS = 300;

  public static void main(String[] arguments) throws Exception {
    Class<? extends Scenario> scenario =
        switch (arguments[0]) {
          case "publish" -> Publish.class;
          case "consume" -> Consume.class;
          case "echo" -> Echo.class;
          case "rpc" -> Rpc.class;
          case "transactions" -> Transactions.class;
          default -> throw new IllegalArgumentException("no scenario " + arguments[0]);
        };
    try (var context = new AnnotationConfigApplicationContext(Messaging.class, scenario)) {
      context.getBean(scenario).run();
    }
  }

  interface Scenario {
    void run() throws Exception;
  }

  @EnableRabbit
  @Configuration(proxyBeanMethods = false)
  static class Messaging {
    @Bean
    CachingConnectionFactory connections() {
      return new CachingConnectionFactory(URI.create(System.getenv("AMQP_URL")));
    }

    @Bean
    RabbitAdmin admin(ConnectionFactory connections) {
      return new RabbitAdmin(connections);
    }

    @Bean
    SimpleRabbitListenerContainerFactory rabbitListenerContainerFactory(
        ConnectionFactory connections) {
      var containers = new SimpleRabbitListenerContainerFactory();
      containers.setConnectionFactory(connections);
      containers.setPrefetchCount(20);
      containers.setRecoveryInterval(500L);
      return containers;
    }

    @Bean
    SimpleRabbitListenerContainerFactory transacted(ConnectionFactory connections) {
      var containers = rabbitListenerContainerFactory(connections);
      containers.setChannelTransacted(true);
      return containers;
    }
  }

  record Publish(CachingConnectionFactory connections, RabbitAdmin admin) implements Scenario {
    public void run() {
      connections.setPublisherConfirmType(CachingConnectionFactory.ConfirmType.SIMPLE);
      var dead = QueueBuilder.durable("dead").build();
      admin.declareQueue(QueueBuilder.durable("jobs").deadLetterExchange("amq.fanout").build());
      admin.declareQueue(dead);
      admin.declareBinding(BindingBuilder.bind(dead).to(new FanoutExchange("amq.fanout")));
      new RabbitTemplate(connections)
          .invoke(
              operations -> {
                for (int job = 0; job < JOBS; job++) {
                  operations.convertAndSend("jobs", Integer.toString(job));
                }
                operations.waitForConfirmsOrDie(60_000);
                return null;
              });
      System.out.println("confirmed " + JOBS);
    }
  }

  static class Consume implements Scenario {
    final RabbitListenerEndpointRegistry listeners;
    final Set<Integer> requeued = new HashSet<>();
    final CountDownLatch jobsLeft = new CountDownLatch(JOBS + JOBS / 3);
    final CountDownLatch deadLeft = new CountDownLatch(JOBS / 3);

    Consume(RabbitListenerEndpointRegistry listeners) {
      this.listeners = listeners;
    }

    @RabbitListener(queues = "jobs")
    void work(String body) {
      int job = Integer.parseInt(body);
      System.out.println("job " + job);
      jobsLeft.countDown();
      if (job % 3 == 1 && requeued.add(job)) {
        throw new ImmediateRequeueAmqpException("once more");
      } else if (job % 3 == 2) {
        throw new AmqpRejectAndDontRequeueException("never again");
      }
    }

    @RabbitListener(id = "dead", queues = "dead", autoStartup = "false")
    void report(Message message) {
      Map<String, ?> death = message.getMessageProperties().getXDeathHeader().get(0);
      System.out.printf(
          "dead %s %s %s %d%n",
          new String(message.getBody(), UTF_8),
          death.get("reason"),
          death.get("queue"),
          (Long) death.get("count"));
      deadLeft.countDown();
    }

    public void run() throws InterruptedException {
      jobsLeft.await();
      listeners.getListenerContainer("dead").start();
      deadLeft.await();
    }
  }

  static class Echo implements Scenario {
    @RabbitListener(
        bindings =
            @QueueBinding(
                value = @Queue,
                exchange = @Exchange(name = "echo", type = "fanout", durable = "false")))
    byte[] answer(Message request) {
      return request.getBody();
    }

    public void run() throws InterruptedException {
      Thread.currentThread().join();
    }
  }

  record Rpc(ConnectionFactory connections) implements Scenario {
    @RabbitListener(queuesToDeclare = @Queue("upper"))
    String serve(String request) {
      return request.toUpperCase(Locale.ROOT);
    }

    public void run() {
      var template = new RabbitTemplate(connections);
      template.setReplyTimeout(60_000);
      // Left to itself, the template would fall back to a temporary queue in silence.
      template.setReplyAddress("amq.rabbitmq.reply-to");
      System.out.println(template.convertSendAndReceive("upper", "ping"));
      template.stop();
    }
  }

  static class Transactions implements Scenario {
    final RabbitAdmin admin;
    final RabbitTemplate template;
    int attempts;

    Transactions(ConnectionFactory connections, RabbitAdmin admin) {
      this.admin = admin;
      template = new RabbitTemplate(connections);
      template.setChannelTransacted(true);
    }

    @RabbitListener(queuesToDeclare = @Queue("orders"), containerFactory = "transacted")
    void bill(String order) {
      template.convertAndSend("invoices", order + ", attempt " + ++attempts);
      if (attempts == 1) {
        throw new IllegalStateException("the first attempt fails after it has sent");
      }
    }

    public void run() {
      admin.declareQueue(QueueBuilder.durable("invoices").build());
      template.convertAndSend("orders", "order");
      System.out.println(template.receiveAndConvert("invoices", 60_000));
    }
  }
}
