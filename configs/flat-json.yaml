# A topic of flat JSON that already exists.
#   {"order_id": "o1", "customer_id": 77, "total": 12.5, "zip": 10115, "debug_host": "a", "returned": false}
name: returns
kafka:
  bootstrap.servers: localhost:9092
topics:
  events: shop.orders
records:
  events:
    id: order_id
    label: returned
    features: .  # The whole record, less its id, label and time.
  predictions:
    copy_fields: [customer_id]
    copy_headers: [traceparent]
features:
  exclude: [customer_id, debug_*]
  categorical: [zip]
model:
  task: binary
