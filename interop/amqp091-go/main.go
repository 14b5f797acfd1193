// amqp091-go's part in the scenarios that runner/scenarios.py describes.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const jobs = 300

func main() {
	scenarios := map[string]func(*amqp.Channel){"publish": publish, "consume": consume, "echo": echo}
	var config amqp.Config
	if os.Args[1] == "echo" {
		config.Recovery = &amqp.Recovery{
			ReconnectionConfig: &amqp.ReconnectionConfig{
				MaxRetryCount: 600,
				RetryInterval: 500 * time.Millisecond,
			},
		}
	}
	connection := must(amqp.DialConfig(os.Getenv("AMQP_URL"), config))
	channel := must(connection.Channel())
	scenarios[os.Args[1]](channel)
	check(channel.Close())
	check(connection.Close())
}

func publish(channel *amqp.Channel) {
	arguments := amqp.Table{"x-dead-letter-exchange": "amq.fanout"}
	must(channel.QueueDeclare("jobs", true, false, false, false, arguments))
	must(channel.QueueDeclare("dead", true, false, false, false, nil))
	check(channel.QueueBind("dead", "", "amq.fanout", false, nil))

	check(channel.Confirm(false))
	var confirms []*amqp.DeferredConfirmation
	for job := 0; job < jobs; job++ {
		message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(job))}
		confirm := must(channel.PublishWithDeferredConfirm("", "jobs", false, false, message))
		confirms = append(confirms, confirm)
	}
	confirmed := 0
	for _, confirm := range confirms {
		if confirm.Wait() {
			confirmed++
		}
	}
	fmt.Println("confirmed", confirmed)
}

func consume(channel *amqp.Channel) {
	check(channel.Qos(20, 0, false))
	requeued := map[int]bool{}
	deliveries := subscribe(channel, "jobs")
	for i := 0; i < jobs+jobs/3; i++ {
		delivery := <-deliveries
		job := must(strconv.Atoi(string(delivery.Body)))
		fmt.Println("job", job)
		switch {
		case job%3 == 1 && !requeued[job]:
			requeued[job] = true
			check(delivery.Nack(false, true))
		case job%3 == 2:
			check(delivery.Reject(false))
		default:
			check(delivery.Ack(false))
		}
	}

	deliveries = subscribe(channel, "dead")
	for i := 0; i < jobs/3; i++ {
		delivery := <-deliveries
		death := delivery.Headers["x-death"].([]any)[0].(amqp.Table)
		fmt.Println("dead", string(delivery.Body), death["reason"], death["queue"], death["count"].(int64))
		check(delivery.Ack(false))
	}
}

func echo(channel *amqp.Channel) {
	check(channel.ExchangeDeclare("echo", amqp.ExchangeFanout, false, false, false, false, nil))
	queue := must(channel.QueueDeclare("", false, false, true, false, nil))
	check(channel.QueueBind(queue.Name, "", "echo", false, nil))
	for request := range subscribe(channel, queue.Name) {
		reply := amqp.Publishing{Body: request.Body}
		err := channel.PublishWithContext(context.Background(), "", request.ReplyTo, false, false, reply)
		if err == nil {
			err = request.Ack(false)
		}
		if err != nil { // The broker died under this request; recovery brings the next.
			log.Print(err)
		}
	}
}

func subscribe(channel *amqp.Channel, queue string) <-chan amqp.Delivery {
	return must(channel.Consume(queue, "", false, false, false, false, nil))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
