// sqs-consumer on the JavaScript SDK, which rejects any reply whose digests are wrong.
import assert from "node:assert/strict";
import { once } from "node:events";
import * as aws from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const sqs = new aws.SQSClient({
  endpoint: process.env.FRESHQ_URL,
  region: "us-east-1",
  credentials: { accessKeyId: process.env.AWS_ACCESS_KEY_ID, secretAccessKey: process.env.AWS_SECRET_ACCESS_KEY },
});
const bodies = Array.from({ length: 30 }, (_, n) => (n % 2 ? `é🐝\t"${n}"` : JSON.stringify({ n })));
const MessageAttributes = {
  word: { DataType: "String", StringValue: "é" },
  bytes: { DataType: "Binary", BinaryValue: Uint8Array.of(0, 255) },
};

async function fill(QueueName, isFifo) {
  const Attributes = isFifo ? { FifoQueue: "true", ContentBasedDeduplication: "true" } : {};
  const { QueueUrl } = await sqs.send(new aws.CreateQueueCommand({ QueueName, Attributes }));
  const entry = (MessageBody) => ({ MessageBody, MessageAttributes, MessageGroupId: isFifo ? "g" : undefined });
  for (const body of bodies.slice(0, 20)) {
    await sqs.send(new aws.SendMessageCommand({ QueueUrl, ...entry(body) }));
  }
  const Entries = bodies.slice(20).map((body, n) => ({ Id: `${n}`, ...entry(body) }));
  assert.deepEqual((await sqs.send(new aws.SendMessageBatchCommand({ QueueUrl, Entries }))).Failed, []);
  return QueueUrl;
}

// Returns the bodies in the order in which they were handled. The first try at the fourth one fails.
async function consume(queueUrl, handlerFor) {
  const handled = [];
  let hasFailed = false;
  const handle = (message) => {
    assert.deepEqual([...message.MessageAttributes.bytes.BinaryValue], [0, 255]);
    if (message.Body === bodies[3] && !hasFailed) {
      hasFailed = true;
      throw new Error("the first try fails");
    }
    handled.push(message.Body);
    return message;
  };
  const options = { sqs, queueUrl, batchSize: 10, messageAttributeNames: ["All"], terminateVisibilityTimeout: true };
  const consumer = Consumer.create({ ...options, ...handlerFor(handle) });
  const done = new Promise((resolve, reject) => {
    let deleted = 0;
    consumer.on("message_processed", () => ++deleted === bodies.length && resolve());
    consumer.on("error", (error) => error.message.includes("the first try fails") || reject(error));
  });
  consumer.start();
  await done;
  const stopped = once(consumer, "stopped");
  consumer.stop({ abort: true });
  await stopped;

  const AttributeNames = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"];
  const left = await sqs.send(new aws.GetQueueAttributesCommand({ QueueUrl: queueUrl, AttributeNames }));
  assert.deepEqual(Object.values(left.Attributes), ["0", "0"]);
  assert.ok(hasFailed);
  return handled;
}

const oneByOne = (handle) => ({ handleMessage: async (message) => handle(message) });
const inBatches = (handle) => ({ handleMessageBatch: async (messages) => messages.map(handle) });

assert.deepEqual((await consume(await fill("standard", false), oneByOne)).sort(), [...bodies].sort());
assert.deepEqual((await consume(await fill("single.fifo", true), oneByOne)).sort(), [...bodies].sort());
// The whole first batch is given back, so its first three are handled twice.
assert.deepEqual(await consume(await fill("batches.fifo", true), inBatches), [...bodies.slice(0, 3), ...bodies]);
await assert.rejects(sqs.send(new aws.GetQueueUrlCommand({ QueueName: "absent" })), aws.QueueDoesNotExist);
