// Uses rabbit-hole as the Terraform provider does: create, read back, delete, expect 404.
// Each scenario prints what it saw, in a virtual host of its own.
package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"strconv"
	"time"

	hole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
)

var (
	api   = must(hole.NewClient(os.Getenv("HTTP_URL"), "guest", "guest"))
	vhost = fmt.Sprintf("shop/%d", time.Now().UnixNano())
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func status[T any](_ T, err error) string {
	var refusal hole.ErrorResponse
	if errors.As(err, &refusal) {
		return strconv.Itoa(refusal.StatusCode)
	}
	return fmt.Sprint(err)
}

func first[T any](list func(string) ([]T, error)) T {
	for {
		if found := must(list(vhost)); len(found) > 0 {
			return found[0]
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func node() {
	overview := must(api.Overview())
	fmt.Println("version", overview.RabbitMQVersion)
	fmt.Println("nodes", len(must(api.ListNodes())), must(api.GetNode(overview.Node)).IsRunning)
	fmt.Println("whoami", must(api.Whoami()).Name)
	fmt.Println("flags", len(must(api.ListFeatureFlags())) > 0)
	port := uint(must(api.ProtocolPorts())["amqp"])
	fmt.Println("alarms", must(api.HealthCheckAlarms()).Status, must(api.HealthCheckLocalAlarms()).Status)
	fmt.Println("vhosts", must(api.HealthCheckVirtualHosts()).Status)
	fmt.Println("quorum", must(api.HealthCheckNodeIsQuorumCritical()).Status)
	fmt.Println("ports", must(api.HealthCheckPortListener(port)).Status, must(api.HealthCheckPortListener(1)).Status)
	// The library cannot read RabbitMQ's answer for an absent protocol.
	fmt.Println("protocol", must(api.HealthCheckProtocolListener(hole.AMQP091)).Status)
}

func topology() {
	settings := hole.QueueSettings{Type: "quorum", Durable: true, Arguments: map[string]any{"x-delivery-limit": 5}}
	fmt.Println("declared", must(api.DeclareQueue(vhost, "orders", settings)).StatusCode)
	fmt.Println("again", must(api.DeclareQueue(vhost, "orders", settings)).StatusCode)
	fmt.Println("inequivalent", status(api.DeclareQueue(vhost, "orders", hole.QueueSettings{Durable: true})))
	queue := must(api.GetQueue(vhost, "orders"))
	fmt.Println("queue", queue.Type, queue.Durable, queue.Arguments["x-delivery-limit"])
	page := must(api.PagedListQueuesWithParametersIn(vhost, url.Values{"page": {"1"}, "page_size": {"10"}}))
	fmt.Println("page", page.PageCount, page.Items[0].Name, len(must(api.ListQueuesIn(vhost))))

	must(api.DeclareExchange(vhost, "events", hole.ExchangeSettings{Type: "topic", Durable: true}))
	fmt.Println("exchange", must(api.GetExchange(vhost, "events")).Type, len(must(api.ListExchangesIn(vhost))) > 1)
	for _, binding := range []hole.BindingInfo{{RoutingKey: "a.b#"}, {}, {Arguments: map[string]any{"n": 1}}} {
		binding.Source, binding.Destination, binding.DestinationType = "events", "orders", "queue"
		if binding.Arguments == nil {
			binding.Arguments = map[string]any{}
		}
		location := must(api.DeclareBinding(vhost, binding)).Header.Get("Location")
		binding.PropertiesKey = must(url.PathUnescape(path.Base(location)))
		listed := must(api.ListQueueBindingsBetween(vhost, "events", "orders"))[0]
		must(api.DeleteBinding(vhost, binding))
		left := must(api.ListExchangeBindingsWithSource(vhost, "events"))
		fmt.Println("binding", listed.PropertiesKey == binding.PropertiesKey, len(left))
	}

	must(api.DeleteQueue(vhost, "orders"))
	must(api.DeleteExchange(vhost, "events"))
	fmt.Println("gone", status(api.GetQueue(vhost, "orders")), status(api.GetExchange(vhost, "events")))
}

func access() {
	user := "user-" + path.Base(vhost)
	must(api.PutUser(user, hole.UserSettings{Password: "secret", Tags: hole.UserTags{"management", "monitoring"}}))
	must(api.UpdatePermissionsIn(vhost, user, hole.Permissions{Configure: "^a", Write: "^b", Read: ""}))
	must(api.UpdateTopicPermissionsIn(vhost, user, hole.TopicPermissions{Exchange: "amq.topic", Write: "^w", Read: "^r"}))
	must(api.PutUserLimits(user, hole.UserLimitsValues{"max-connections": 7}))
	must(api.PutVhostLimits(vhost, hole.VhostLimitsValues{"max-queues": 9}))

	described := must(api.GetVhost(vhost))
	fmt.Println("vhost", described.Description, described.Tags, len(must(api.ListVhosts())) > 1)
	fmt.Println("user", must(api.GetUser(user)).Tags, len(must(api.ListUsers())) > 1)
	fmt.Println("permissions", must(api.GetPermissionsIn(vhost, user)).Write)
	fmt.Println("topic", must(api.GetTopicPermissionsIn(vhost, user))[0].Read)
	fmt.Println("limits", must(api.GetUserLimits(user))[0].Value, must(api.GetVhostLimits(vhost))[0].Value)

	must(api.DeleteVhostLimits(vhost, hole.VhostLimits{"max-queues"}))
	must(api.ClearTopicPermissionsIn(vhost, user))
	must(api.ClearPermissionsIn(vhost, user))
	fmt.Println("cleared", len(must(api.GetVhostLimits(vhost))), status(api.GetTopicPermissionsIn(vhost, user)))
	fmt.Println("cleared", status(api.GetPermissionsIn(vhost, user)))
	must(api.DeleteUser(user))
	fmt.Println("gone", status(api.GetUser(user)))
}

func policies() {
	must(api.DeclareQueue(vhost, "orders", hole.QueueSettings{Durable: true}))
	limit := func(length int) hole.PolicyDefinition { return hole.PolicyDefinition{"max-length": length} }
	must(api.PutPolicy(vhost, "long", hole.Policy{Pattern: "^o", ApplyTo: "queues", Priority: 3, Definition: limit(9)}))
	must(api.PutOperatorPolicy(vhost, "cap", hole.OperatorPolicy{Pattern: ".*", ApplyTo: "queues", Definition: limit(5)}))
	policy := must(api.GetPolicy(vhost, "long"))
	fmt.Println("policy", policy.Pattern, policy.ApplyTo, policy.Priority, policy.Definition)
	fmt.Println("operator policy", must(api.GetOperatorPolicy(vhost, "cap")).Definition)
	fmt.Println("listed", len(must(api.ListPoliciesIn(vhost))), len(must(api.ListOperatorPoliciesIn(vhost))))
	fmt.Println("exported", (*must(api.ListVhostDefinitions(vhost)).Policies)[0]["name"], len(*must(api.ListDefinitions()).Queues))
	must(api.DeletePolicy(vhost, "long"))
	must(api.DeleteOperatorPolicy(vhost, "cap"))
	fmt.Println("gone", status(api.GetPolicy(vhost, "long")), status(api.GetOperatorPolicy(vhost, "cap")))
}

func clients() {
	must(api.DeclareQueue(vhost, "orders", hole.QueueSettings{Durable: true}))
	connection := must(amqp.DialConfig(os.Getenv("AMQP_URL"), amqp.Config{Vhost: vhost}))
	closed := connection.NotifyClose(make(chan *amqp.Error, 1))
	deliveries := must(must(connection.Channel()).Consume("orders", "worker", false, false, false, false, nil))
	message := hole.PublishOptions{RoutingKey: "orders", Payload: "hello", PayloadEncoding: "string", Properties: map[string]any{"priority": 1}}
	fmt.Println("routed", must(api.PublishToExchange(vhost, "amq.default", message)).Routed, string((<-deliveries).Body))

	consumer := first(api.ListConsumersIn)
	fmt.Println("consumer", consumer.ConsumerTag, consumer.Queue.Name)
	fmt.Println("channel", must(api.GetChannel(first(api.ListVhostChannels).Name)).Number)
	name := first(api.ListVhostConnections).Name
	fmt.Println("connection", must(api.GetConnection(name)).User, len(must(api.ListConnections())) > 0)
	must(api.CloseConnection(name))
	fmt.Println("closed", (<-closed).Code)
}

func main() {
	scenarios := map[string]func(){"node": node, "topology": topology, "access": access, "policies": policies, "clients": clients}
	must(api.PutVhost(vhost, hole.VhostSettings{Description: "Orders", Tags: hole.VhostTags{"test"}}))
	scenarios[os.Args[1]]()
	must(api.DeleteVhost(vhost))
	fmt.Println("vhost gone", status(api.GetVhost(vhost)))
}
