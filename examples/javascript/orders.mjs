// Pushes three orders and bills them, with nothing but fetch.

const api = `${process.env.FRESHQ_URL ?? "http://127.0.0.1:6632"}/api/v1`;

/**
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>} The reply, or null if a pop found nothing.
 */
async function call(path, body) {
  const response = await fetch(`${api}/${path}`, body ? { method: "POST", body: JSON.stringify(body) } : {});
  if (!response.ok) throw new Error(`${response.status}: ${await response.text()}`);
  return response.status === 204 ? null : response.json();
}

// With a transactionId, sending a push again is harmless.
const item = { queue: "js-orders", partition: "alice" };
await call("push", {
  items: [1, 2, 3].map((order) => ({ ...item, transactionId: crypto.randomUUID(), payload: { order } })),
});

const popped = await call("pop/queue/js-orders?consumerGroup=billing&subscriptionMode=all&wait=true");
for (const { data, transactionId, partitionId, leaseId } of popped?.messages ?? []) {
  console.log("billed order", data.order);
  await call("ack", { transactionId, partitionId, leaseId, status: "completed" });
}
